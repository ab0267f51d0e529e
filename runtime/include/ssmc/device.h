// A target's memory, behind function pointers so that the runtime itself never links CUDA.
// Not a stable interface.
#pragma once

#include "common/launch.h"
#include "ssmc/runtime.h"

#include <span>

namespace ssmc::runtime {

struct Device {
  Status (*allocate)(size_t bytes, void **out); ///< Aligned to `SSMC_ALIGNMENT`.
  void (*release)(void *memory);
  Status (*upload)(void *to, const void *from, size_t bytes);
  Status (*download)(void *to, const void *from, size_t bytes);
  Status (*synchronize)();
};

extern const Device hostDevice;

/// Fills `weights`, a struct of one pointer for each tensor, with new memory that holds the tensors
/// of a safetensors file. A failure leaves it unchanged.
ssmc_status loadWeights(const Device &device, std::span<const ssmc_tensor> tensors,
                        const char *path, void *weights);

void freeWeights(const Device &device, std::span<const ssmc_tensor> tensors, void *weights);

} // namespace ssmc::runtime
