// Safetensors: eight bytes that give the header's length, a JSON header, and the data.
#pragma once

#include "runtime/core/Tensor.h"

#include <map>

namespace ssmc::runtime {

using NamedTensors = std::map<std::string, Tensor>;

/// Every failure names the file and, where there is one, the tensor.
class TensorFile {
public:
  explicit TensorFile(std::string path);

  const std::string &path() const { return filePath; }
  const NamedTensors &tensors() const { return contents; }

  /// The tensor of the layout's name, which must have its dtype and shape and suit its strides.
  const Tensor &get(const ssmc_tensor &layout) const;

  /// Copies that tensor to the layout's strides.
  void read(const ssmc_tensor &layout, char *out) const;
  std::string laidOut(const ssmc_tensor &layout) const;

private:
  const Tensor &find(const ssmc_tensor &layout) const;

  std::string filePath;
  NamedTensors contents;
};

/// A `note` goes into the file's metadata.
std::string safetensorsBytes(const NamedTensors &tensors, const std::string &note = "");

/// Replaces the file in one step, once all of the new one is on the disk.
void saveTensors(const std::string &path, const NamedTensors &tensors);

} // namespace ssmc::runtime
