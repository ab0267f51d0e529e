#pragma once

#include "runtime/TensorFile.h"

namespace ssmc {

/// The content of a safetensors file.
std::string safetensorsBytes(const runtime::NamedTensors &tensors);

} // namespace ssmc
