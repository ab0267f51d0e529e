#include "tools/driver/execution/Execution.h"

#include "runtime/files/Transfer.h"
#include "tools/driver/package/PlanWriter.h"

#include "llvm/ADT/STLExtras.h"

namespace ssmc {
namespace {

/// A NaN in every float type, so that reading what was never written shows in the results.
constexpr char poison = '\xff';
constexpr size_t marginBytes = 4096;

constexpr const char *helperCode = R"(#include "ssmc/cuda_device.h"

extern "C" SSMC_API ssmc::Status SSMC_KERNEL(const ssmc::runtime::Device **device) {
  *device = &ssmc::runtime::cudaDevice;
  return ssmc::runtime::findGpu();
}
)";

void check(Status problem) {
  if (problem)
    throw Failure("ssmc", std::string("cannot run the program: ") + problem);
}

/// For CUDA this compiles and loads a helper, since ssmc itself does not link CUDA.
const runtime::Device &openDevice(const KernelCache &cache) {
  if (cache.toolchain.platform.target == Target::Cpu)
    return runtime::hostDevice;
  const CachedUnit helper = cache.get({{"gpu", "// Gives ssmc the GPU's memory.", helperCode}})[0];
  using OpenGpu = Status (*)(const runtime::Device **device);
  const auto open = reinterpret_cast<OpenGpu>(runtime::loadSymbol(helper.library, helper.symbol));
  const runtime::Device *device = nullptr;
  if (Status problem = open(&device))
    throw Failure(
        "ssmc", std::string("no GPU is available: ") + problem,
        "use `--target cpu`; `ssmc compile` needs no GPU, nor does `ssmc explain` without --time");
  return *device;
}

std::string initialContent(const Argument &argument, const ArgumentValues &inputs) {
  const Layout layout(argument);
  std::string content(layout.tensor.bytes, poison);
  if (!isWritten(argument))
    runtime::layOut(inputs.at(keyOf(argument)), layout.tensor, content.data());
  return content;
}

} // namespace

Execution::Execution(const Program &program, const ArgumentValues &inputs, int threads,
                     const std::string &arch)
    : cache(program.target, arch), device(openDevice(cache)),
      plan(planText(program, cache.get(program.kernels)), "ssmc") {
  directions.push_back({"forward", program.forward, *plan.forward});
  if (program.backward)
    directions.push_back({"backward", *program.backward, *plan.backward});
  std::map<ArgumentKey, void *> memory;
  size_t mostScratch = 0;
  for (Direction &direction : directions) {
    for (const Argument &argument : direction.entry.arguments) {
      void *&pointer = memory[keyOf(argument)];
      if (!pointer)
        pointer = allocate(initialContent(argument, inputs));
      direction.arguments.push_back(pointer);
    }
    size_t scratch = 0;
    check(runtime::scratchBytes(direction.loaded, threads, &scratch).message);
    mostScratch = std::max(mostScratch, scratch);
  }
  call.tape = allocate(std::string(program.tapeBytes.value, poison));
  call.scratch = allocate(std::string(mostScratch, poison));
  call.threads = threads;
}

void *Execution::allocate(const std::string &content) {
  void *memory = nullptr;
  check(device.allocate(content.size() + 2 * marginBytes, &memory));
  allocations.push_back({{memory, device.release}, content.size()});
  const std::string margin(marginBytes, poison);
  char *start = static_cast<char *>(memory) + marginBytes;
  check(device.upload(memory, margin.data(), marginBytes));
  check(device.upload(start, content.data(), content.size()));
  check(device.upload(start + content.size(), margin.data(), marginBytes));
  return start;
}

void Execution::requireMarginsUnchanged() const {
  std::string margin(marginBytes, 0);
  for (const auto &[memory, bytes] : allocations)
    for (const size_t offset : {size_t(0), marginBytes + bytes}) {
      check(
          device.download(margin.data(), static_cast<char *>(memory.get()) + offset, marginBytes));
      if (margin.find_first_not_of(poison) != std::string::npos)
        throw Failure("ssmc", "a kernel wrote out of bounds");
    }
}

void Execution::finish(ssmc_status status) const {
  check(status.message);
  check(device.synchronize());
}

void Execution::run(const Direction &direction) const {
  finish(runtime::run(direction.loaded, direction.arguments.data(), &call));
}

void Execution::runLaunch(const Direction &direction, size_t index) const {
  runtime::Launcher launcher(direction.loaded, direction.arguments.data(), call);
  direction.loaded.launch(index, launcher);
  finish(launcher.status());
}

Results Execution::results() const {
  Results results;
  for (const Direction &direction : directions) {
    run(direction);
    for (auto [argument, memory] : llvm::zip(direction.entry.arguments, direction.arguments))
      if (isWritten(argument))
        results.emplace_back(argument, runtime::download(device, Layout(argument).tensor, memory));
  }
  requireMarginsUnchanged();
  return results;
}

void requireChecksHeld(const Program &program, const Results &results) {
  for (const auto &[argument, tensor] : results)
    if (argument.role == Role::Status)
      if (const auto failed = size_t(elementsOf(tensor).front()))
        throw Failure(program.checks.at(failed - 1).message);
}

} // namespace ssmc
