#include "tools/driver/execution/Machine.h"

#include "runtime/platform/Plan.h"

namespace ssmc {
namespace {

using OpenGpu = Status (*)(const runtime::Device **device);

constexpr const char *helperCode = R"(#include "ssmc/cuda_device.h"

extern "C" SSMC_API ssmc::Status SSMC_KERNEL(const ssmc::runtime::Device **device) {
  *device = &ssmc::runtime::cudaDevice;
  return ssmc::runtime::findGpu();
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
  if (Status problem = open(&device))
    throw Failure("ssmc", std::string("no GPU is available: ") + problem,
                  "use `--target cpu`; `ssmc compile` and `ssmc explain` need no GPU");
  return {*device, cache.toolchain().platform().arch()};
}

} // namespace ssmc
