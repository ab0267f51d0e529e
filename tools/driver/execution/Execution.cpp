#include "tools/driver/execution/Execution.h"

#include "runtime/files/Transfer.h"
#include "tools/driver/package/PlanWriter.h"

#include "llvm/ADT/STLExtras.h"

namespace ssmc {
namespace {

/// A NaN in every float type, so that reading what was never written shows in the results.
constexpr char poison = '\xff';

void check(Status problem) {
  if (problem)
    throw Failure("ssmc", std::string("cannot run the program: ") + problem);
}

std::string buildPlan(const Program &program, const Machine &machine) {
  const KernelCache cache(Toolchain(program.target, machine.arch), ProgressStyle::Terminal);
  return planText(program, cache.get(program.kernels));
}

std::string initialContent(const Argument &argument, const ArgumentValues &inputs) {
  const ssmc_tensor layout = layoutOf(argument);
  std::string content(layout.bytes, poison);
  if (!isWritten(argument))
    runtime::layOut(inputs.at(keyOf(argument)), layout, content.data());
  return content;
}

} // namespace

Execution::Execution(const Program &program, const ArgumentValues &inputs, int threads)
    : program(program), machine(openMachine(program.target)),
      plan(buildPlan(program, machine), "ssmc") {
  std::map<ArgumentKey, void *> memory;
  size_t mostScratch = 0;
  for (Direction direction : directions()) {
    std::vector<void *> &pointers = arguments[direction];
    for (const Argument &argument : entry(direction).arguments) {
      void *&pointer = memory[keyOf(argument)];
      if (!pointer)
        pointer = allocate(initialContent(argument, inputs));
      pointers.push_back(pointer);
    }
    size_t scratch = 0;
    runtime::Entry &measured = direction == Direction::Forward ? plan.forward : *plan.backward;
    check(runtime::scratchBytes(measured, threads, &scratch).message);
    mostScratch = std::max(mostScratch, scratch);
  }
  call.tape = allocate(std::string(program.tapeBytes, poison));
  call.scratch = allocate(std::string(mostScratch, poison));
  call.threads = threads;
}

void *Execution::allocate(const std::string &content) {
  void *memory = nullptr;
  check(machine.device.allocate(content.size(), &memory));
  allocations.emplace_back(memory, machine.device.release);
  check(machine.device.upload(memory, content.data(), content.size()));
  return memory;
}

std::vector<Direction> Execution::directions() const {
  if (program.backward)
    return {Direction::Forward, Direction::Backward};
  return {Direction::Forward};
}

const Entry &Execution::entry(Direction direction) const {
  return direction == Direction::Forward ? program.forward : *program.backward;
}

const runtime::PlanEntry &Execution::planEntry(Direction direction) const {
  return direction == Direction::Forward ? plan.forward : *plan.backward;
}

void Execution::finish(ssmc_status status) const {
  check(status.message);
  check(machine.device.synchronize());
}

void Execution::run(Direction direction) const {
  finish(runtime::run(planEntry(direction), arguments.at(direction).data(), &call));
}

void Execution::runLaunch(Direction direction, size_t index) const {
  runtime::Launcher launcher(planEntry(direction), arguments.at(direction).data(), call);
  planEntry(direction).steps[index].launch(launcher);
  finish(launcher.status());
}

std::vector<Execution::Result> Execution::results() const {
  std::vector<Result> results;
  for (Direction direction : directions()) {
    run(direction);
    for (auto [argument, memory] : llvm::zip(entry(direction).arguments, arguments.at(direction))) {
      if (isWritten(argument))
        results.push_back(
            {argument, runtime::download(machine.device, layoutOf(argument), memory)});
    }
  }
  return results;
}

void requireChecksHeld(const Program &program, const std::vector<Execution::Result> &results) {
  for (const auto &[argument, tensor] : results)
    if (argument.role == Role::Status)
      if (const auto failed = size_t(elementsOf(tensor).front()))
        throw Failure(program.checks.at(failed - 1).message);
}

} // namespace ssmc
