// Compiles a graph with the algorithms that have proved right and fastest on this machine.
#pragma once

#include "passes/CompileOptions.h"
#include "tools/driver/cache/KernelCache.h"
#include "tools/driver/execution/Timing.h"

namespace ssmc {

/// The seconds in which one compilation may start to time algorithms, from SSMC_TUNE. None if
/// trials are turned off.
std::optional<double> tuningBudget();

class Tuner {
public:
  enum class Mode : uint8_t {
    Recall, ///< Takes the cache's results, and runs nothing.
    Extend, ///< Also makes the trials that are missing, and keeps them there.
    Afresh, ///< Makes every trial, with no budget, and keeps none.
  };

  Tuner(const KernelCache &kernels, Mode mode) : kernels(kernels), mode(mode) {}

  /// Adds the results to `options.tuning`, and what the user should know to the program's warnings.
  Program compile(const std::string &graph, CompileOptions &options);

  /// Whether every trial could be run. If not, a later compilation should try again.
  bool isSettled() const { return obstacle.empty(); }

private:
  /// Brings `trials` up to date for `problem`.
  void settle(const Problem &problem, Trials &trials);
  void extend(const Problem &problem, Trials &trials);
  /// Whether the algorithm gives the plain one's results.
  bool verify(const Problem &problem, const std::string &algorithm, Trials &trials) const;
  /// What the trial's process printed. Throws if it failed.
  std::string runTrial(const std::string &sample, std::vector<std::string> arguments) const;

  const KernelCache &kernels;
  const Mode mode;
  Target target;
  double secondsSpent = 0;
  std::string obstacle;
};

} // namespace ssmc
