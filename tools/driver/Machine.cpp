#include "tools/driver/Machine.h"

#include "runtime/Plan.h"

namespace ssmc {
namespace {

using OpenGpu = Status (*)(const runtime::Device **device, int *capability);

constexpr const char *helperCode = R"(#include "ssmc/cuda_device.h"

extern "C" SSMC_API ssmc::Status SSMC_KERNEL(const ssmc::runtime::Device **device, int *capability) {
  *device = &ssmc::runtime::cudaDevice;
  return ssmc::runtime::computeCapability(capability);
}
)";

} // namespace

Machine openMachine(Target target) {
  if (target == Target::Cpu)
    return {runtime::hostDevice, "native"};

  const KernelCache cache(Toolchain(target, ""), ProgressStyle::Terminal);
  const CachedUnit helper = cache.get({{"gpu", "// Gives ssmc the GPU's memory.", helperCode}})[0];
  const auto open = reinterpret_cast<OpenGpu>(runtime::loadSymbol(helper.library, helper.symbol));
  const runtime::Device *device = nullptr;
  int capability = 0;
  if (Status problem = open(&device, &capability))
    throw Failure("ssmc", std::string("no GPU is available: ") + problem,
                  "use `--target cpu`; `ssmc compile` and `ssmc explain` need no GPU");
  return {*device, "sm_" + std::to_string(capability)};
}

} // namespace ssmc
