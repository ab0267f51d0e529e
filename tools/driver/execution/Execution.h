// A program loaded on this machine, through the same plan and runtime as from Python.
#pragma once

#include "runtime/platform/Plan.h"
#include "tools/driver/execution/Inputs.h"
#include "tools/driver/execution/Machine.h"

#include <memory>

namespace ssmc {

enum class Direction : uint8_t { Forward, Backward };

class Execution {
public:
  struct Result {
    const Argument &argument;
    Tensor tensor;
  };

  /// Compiles missing kernels and copies the inputs to the device. `program` must outlive this.
  Execution(const Program &program, const ArgumentValues &inputs, int threads);

  /// Forward and, if the program has one, backward.
  std::vector<Direction> directions() const;
  const Entry &entry(Direction direction) const;

  /// Updates are never committed, so every run starts from the same state.
  void run(Direction direction) const;
  void runLaunch(Direction direction, size_t index) const;

  /// Runs every direction, and returns all that they wrote.
  std::vector<Result> results() const;

private:
  void *allocate(const std::string &content);
  const runtime::PlanEntry &planEntry(Direction direction) const;
  void finish(ssmc_status status) const;

  const Program &program;
  Machine machine;
  runtime::Plan plan;
  std::vector<std::unique_ptr<void, void (*)(void *)>> allocations;
  std::map<Direction, std::vector<void *>> arguments;
  ssmc_call call = SSMC_CALL_INIT;
};

/// Throws the message of the check that the status among `results` names, if it names one.
void requireChecksHeld(const Program &program, const std::vector<Execution::Result> &results);

} // namespace ssmc
