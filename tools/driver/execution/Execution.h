// A program loaded on this machine, through the same plan and runtime as from Python.
#pragma once

#include "runtime/platform/Plan.h"
#include "ssmc/device.h"
#include "tools/driver/cache/KernelCache.h"
#include "tools/driver/execution/Inputs.h"

namespace ssmc {

/// Each argument that a program wrote, with its content.
using Results = std::vector<std::pair<const Argument &, Tensor>>;

/// Forward or backward, ready to run.
struct Direction {
  const char *name;
  const Entry &entry;
  runtime::PlanEntry &loaded;
  std::vector<void *> arguments;
};

class Execution {
public:
  /// Compiles missing kernels and copies the inputs to the device. `program` must outlive this.
  Execution(const Program &program, const ArgumentValues &inputs, int threads,
            const std::string &arch = "");

  /// Updates are never committed, so every run starts from the same state.
  void run(const Direction &direction) const;
  void runLaunch(const Direction &direction, size_t index) const;

  /// Runs every direction, and returns all that they wrote. Throws if they wrote beside it.
  Results results() const;

  std::vector<Direction> directions; ///< Forward and, if the program has one, backward.

private:
  void *allocate(const std::string &content);
  void requireMarginsUnchanged() const;
  void finish(ssmc_status status) const;

  KernelCache cache;
  const runtime::Device &device;
  runtime::Plan plan;
  /// Each has a margin at both ends, which nothing may write to.
  struct Allocation {
    std::unique_ptr<void, void (*)(void *)> memory;
    size_t bytes; ///< Between the margins.
  };
  std::vector<Allocation> allocations;
  ssmc_call call = SSMC_CALL_INIT;
};

/// Throws the message of the check that the status among `results` names, if it names one.
void requireChecksHeld(const Program &program, const Results &results);

} // namespace ssmc
