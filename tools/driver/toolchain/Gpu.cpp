#include "tools/driver/toolchain/Gpu.h"

#include <dlfcn.h>

namespace ssmc {
namespace {

/// Whether a function of the driver's API exists and succeeds.
template <class... Arguments>
bool callDriver(const char *name, Arguments... arguments) {
  static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void *const function = driver ? dlsym(driver, name) : nullptr;
  return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

} // namespace

std::optional<int> driverCudaRelease() {
  int version = 0;
  return callDriver("cuDriverGetVersion", &version) ? std::optional(version / 1000) : std::nullopt;
}

std::optional<std::string> gpuCapability() {
  constexpr int majorAttribute = 75, minorAttribute = 76;
  int device = 0, major = 0, minor = 0;
  if (!callDriver("cuInit", 0U) || !callDriver("cuDeviceGet", &device, 0) ||
      !callDriver("cuDeviceGetAttribute", &major, majorAttribute, device) ||
      !callDriver("cuDeviceGetAttribute", &minor, minorAttribute, device))
    return std::nullopt;
  return std::to_string(major) + "." + std::to_string(minor);
}

} // namespace ssmc
