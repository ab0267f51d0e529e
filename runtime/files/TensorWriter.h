// Writes safetensors.
#pragma once

#include "runtime/files/TensorFile.h"

namespace ssmc::runtime {

/// A `note` goes into the file's metadata.
std::string safetensorsBytes(const NamedTensors &tensors, const std::string &note = "");

/// Replaces the file in one step, once all of the new one is on the disk.
void saveTensors(const std::string &path, const NamedTensors &tensors);

} // namespace ssmc::runtime
