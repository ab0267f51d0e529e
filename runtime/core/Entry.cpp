#include "ssmc/entry.h"

#include "runtime/core/Failure.h"

#include <algorithm>

namespace ssmc::runtime {
namespace {

/// The base address of every buffer while measuring, so that offsets keep their real alignment.
alignas(SSMC_ALIGNMENT) char nowhere[1];

size_t misalignment(const void *pointer, size_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment;
}

ssmc_status checkMemory(const char *name, const void *memory, size_t bytes, size_t alignment) {
  if (bytes > 0 && !memory)
    return failed(SSMC_INVALID_ARGUMENT, "'%s' is null", name);
  if (bytes > 0 && misalignment(memory, alignment))
    return failed(SSMC_INVALID_ARGUMENT, "'%s' is not aligned to %zu bytes", name, alignment);
  return {};
}

} // namespace

ssmc_status checkCall(const Entry &entry, const ssmc_call *call) {
  if (!call || call->size < offsetof(ssmc_call, sizes))
    return {SSMC_INVALID_ARGUMENT, "the ssmc_call must start from SSMC_CALL_INIT"};
  if (std::max(call->threads, 1) > entry.measuredThreads)
    return {SSMC_INVALID_ARGUMENT, "ask for the scratch size with this many threads first"};
  if (ssmc_status status = checkMemory("tape", call->tape, entry.tapeBytes, entry.alignment);
      status.code)
    return status;
  return checkMemory("scratch", call->scratch, SSMC_ALIGNMENT, entry.alignment);
}

Launcher::Launcher(const Entry &entry, int threads, size_t &workspaceBytes, bool coversSmaller)
    : tapeStart(nowhere), scratchStart(nowhere) {
  launch.covers_smaller = coversSmaller;
  launch.measure = &workspaceBytes;
  launch.threads = threads;
  launch.resources = entry.resources;
}

Launcher::Launcher(const Entry &entry, const void *const *arguments, const ssmc_call &call,
                   Exchange exchange)
    : arguments(arguments), tapeStart(static_cast<char *>(call.tape)),
      scratchStart(static_cast<char *>(call.scratch)),
      toSkip(entry.isPrepared ? entry.preparing : 0) {
  char *arenaEnd = scratchStart + entry.arenaBytes;
  launch.workspace = arenaEnd + (SSMC_ALIGNMENT - misalignment(arenaEnd, SSMC_ALIGNMENT));
  launch.stream = call.stream;
  launch.exchange = exchange;
  launch.resources = entry.resources;
  launch.threads = std::max(call.threads, 1);
}

void *Launcher::argument(size_t index, size_t bytes) const {
  const void *start = launch.measure ? nowhere : arguments[index];
  return static_cast<char *>(const_cast<void *>(start)) + bytes;
}

void Launcher::operator()(Kernel kernel, void *const *buffers, const Index *ints,
                          const double *reals) {
  if (toSkip > 0) {
    --toSkip;
    return;
  }
  if (result.code)
    return;
  launch.buffers = buffers;
  launch.ints = ints;
  launch.reals = reals;
  Status message = nullptr;
  result = catching(SSMC_LAUNCH_FAILED, [&] { message = kernel(&launch); });
  if (message)
    result = {SSMC_LAUNCH_FAILED, message};
}

void Launcher::operator()(Kernel kernel, std::initializer_list<void *> buffers,
                          std::initializer_list<Index> ints, std::initializer_list<double> reals) {
  (*this)(kernel, buffers.begin(), ints.begin(), reals.begin());
}

ssmc_status scratchBytes(Entry &entry, int threads, size_t *out, bool coversSmaller) {
  if (!out)
    return {SSMC_INVALID_ARGUMENT, "the place for the scratch size is null"};
  threads = std::max(threads, 1);
  size_t workspaceBytes = 0;
  Launcher launcher(entry, threads, workspaceBytes, coversSmaller);
  entry.launches(launcher, entry);
  if (launcher.status().code)
    return launcher.status();

  int measured = entry.measuredThreads;
  while (measured < threads && !entry.measuredThreads.compare_exchange_weak(measured, threads)) {
  }
  // The extra block leaves room to align the workspace. aligned_alloc needs whole blocks.
  const size_t blocks = (entry.arenaBytes + workspaceBytes + SSMC_ALIGNMENT - 1) / SSMC_ALIGNMENT;
  *out = (blocks + 1) * SSMC_ALIGNMENT;
  return {};
}

ssmc_status run(const Entry &entry, const void *const *arguments, const ssmc_call *call,
                Exchange exchange) {
  if (ssmc_status status = checkCall(entry, call); status.code)
    return status;
  for (size_t i = 0; i < entry.arguments.size(); ++i) {
    const ssmc_tensor &tensor = entry.arguments[i];
    const void *memory = arguments ? arguments[i] : nullptr;
    if (ssmc_status status = checkMemory(tensor.name, memory, tensor.bytes, 1); status.code)
      return status;
  }
  Launcher launcher(entry, arguments, *call, exchange);
  entry.launches(launcher, entry);
  return launcher.status();
}

} // namespace ssmc::runtime
