// What NVIDIA's driver says about this machine, if there is one. It needs no CUDA toolkit.
#pragma once

#include <optional>
#include <string>

namespace ssmc {

/// The newest major release of CUDA that the driver runs, such as 13.
std::optional<int> driverCudaRelease();

/// The first visible GPU's compute capability, such as "8.6".
std::optional<std::string> gpuCapability();

} // namespace ssmc
