// Executes the launches of one entry point, for generated host code and for plans alike.
// Not a stable interface.
#pragma once

#include "common/launch.h"
#include "ssmc/runtime.h"

#include <atomic>
#include <initializer_list>
#include <span>

namespace ssmc::runtime {

class Launcher;

struct Entry {
  std::span<const ssmc_tensor> arguments;
  size_t tapeBytes = 0;
  size_t arenaBytes = 0;
  size_t alignment = SSMC_ALIGNMENT; ///< Required of the tape and the scratch.
  void (*launches)(Launcher &, const Entry &) = nullptr;
  Resource **resources = nullptr;  ///< The list of what the kernels keep between calls.
  const int64_t *values = nullptr; ///< Those of the formulas, in a library with symbolic sizes.
  /// How many of the first launches depend only on the weights. They are skipped if `isPrepared`
  /// says that the first `preparedBytes` of the scratch still hold their results.
  size_t preparing = 0, preparedBytes = 0;
  bool isPrepared = false;
  std::atomic<int> measuredThreads = 0;
};

/// Calls kernels in order, until one fails.
class Launcher {
public:
  /// Runs nothing, and raises `workspaceBytes` to what the kernels will need.
  Launcher(const Entry &entry, int threads, size_t &workspaceBytes, bool coversSmaller);
  Launcher(const Entry &entry, const void *const *arguments, const ssmc_call &call,
           Exchange exchange = nullptr);

  void *argument(size_t index, size_t bytes = 0) const;
  void *tape(size_t bytes) const { return tapeStart + bytes; }
  void *scratch(size_t bytes) const { return scratchStart + bytes; }

  void operator()(Kernel kernel, void *const *buffers, const Index *ints, const double *reals);
  void operator()(Kernel kernel, std::initializer_list<void *> buffers,
                  std::initializer_list<Index> ints, std::initializer_list<double> reals);

  ssmc_status status() const { return result; }

private:
  Launch launch{};
  const void *const *arguments = nullptr;
  char *tapeStart, *scratchStart;
  size_t toSkip = 0;
  ssmc_status result{};
};

/// Measures the arena plus the kernels' workspace. The kernels also build their tables and plans.
/// `coversSmaller` is as in `Launch`.
ssmc_status scratchBytes(Entry &entry, int threads, size_t *out, bool coversSmaller = false);

/// Checks the tape, the scratch and the number of threads.
ssmc_status checkCall(const Entry &entry, const ssmc_call *call);

/// Checks the call and makes the launches. Neither allocates nor locks.
ssmc_status run(const Entry &entry, const void *const *arguments, const ssmc_call *call,
                Exchange exchange = nullptr);

} // namespace ssmc::runtime
