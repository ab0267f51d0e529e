// Moves tensors between a device and the host. Each failure is thrown.
#pragma once

#include "runtime/core/Failure.h"
#include "runtime/files/TensorFile.h"
#include "ssmc/device.h"

namespace ssmc::runtime {

inline void require(Status problem, const ssmc_tensor &tensor) {
  if (problem)
    throw Failure("ssmc", "cannot copy tensor '" + std::string(tensor.name) + "': " + problem);
}

inline Tensor download(const Device &device, const ssmc_tensor &layout, const void *memory) {
  std::string bytes(layout.bytes, 0);
  require(memory ? device.synchronize() : "it is null", layout);
  require(device.download(bytes.data(), memory, layout.bytes), layout);
  return gather(layout, bytes.data());
}

/// Allocates members of a generated struct, and frees them all again unless `moveTo` is reached.
class Allocations {
public:
  explicit Allocations(const Device &device) : device(device) {}
  Allocations(const Allocations &) = delete;
  ~Allocations() {
    for (const auto &[member, memory] : made)
      device.release(memory);
  }

  void add(size_t member, const ssmc_tensor &layout, const std::string &bytes) {
    void *&memory = made[member];
    if (device.allocate(layout.bytes, &memory))
      throw std::bad_alloc();
    require(device.upload(memory, bytes.data(), layout.bytes), layout);
  }

  void moveTo(void *members) {
    for (const auto &[member, memory] : made)
      static_cast<void **>(members)[member] = memory;
    made.clear();
  }

private:
  const Device &device;
  std::map<size_t, void *> made;
};

} // namespace ssmc::runtime
