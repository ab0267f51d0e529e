#pragma once

#include "ssmc/device.h"
#include "tools/driver/cache/KernelCache.h"

namespace ssmc {

/// This machine's CPU or its current GPU.
struct Machine {
  const runtime::Device &device;
  std::string arch;
};

/// For CUDA this compiles and loads a helper, since ssmc itself does not link CUDA.
Machine openMachine(Target target);

} // namespace ssmc
