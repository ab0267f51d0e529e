// Fuses and plans a module, and checks that the launches give what the interpreter gave before.

#include "dialect/core/Interpreter.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "tools/ssmc-opt/Examples.h"
#include "tools/ssmc-opt/Simulator.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/Pass/PassManager.h"

#include <map>

namespace mlir::ssm {
namespace {

/// Nothing is rounded to its type on either side, so only the order of sums differs.
constexpr double launchTolerance = 1e-9;

using PortValues = std::map<std::pair<Role, std::string>, Elements>;

LogicalResult interpretInto(func::FuncOp function, PortValues &values) {
  auto arguments = exampleArguments(function);
  if (failed(arguments))
    return failure();
  for (auto [index, elements] : llvm::enumerate(*arguments)) {
    Port port = argumentPort(function, index);
    // Elements that share memory must be equal.
    DenseMap<int64_t, Scalar> memory;
    Scalar *next = elements.data();
    forEachElement<1>(port.shape, {Strided{0, port.strides}}, [&](int64_t at) {
      *next = memory.try_emplace(at, *next).first->second;
      ++next;
    });
    elements = values.try_emplace({port.role, port.name}, elements).first->second;
  }
  auto results = interpret(function, *arguments);
  if (failed(results))
    return failure();
  for (auto [index, elements] : llvm::enumerate(*results)) {
    Port port = resultPort(function, index);
    values[{port.role, port.name}] = elements;
  }
  return success();
}

LogicalResult simulate(func::FuncOp function, Simulator &simulator, const PortValues &values) {
  auto forEachCell = [&](BlockArgument buffer, bool results, auto visit) {
    Port port = argumentPort(function, buffer.getArgNumber());
    const Scalar *next = values.at({port.role, port.name}).data();
    if (isResult(port.role) == results)
      forEachElement<1>(port.shape, {Strided{0, port.strides}},
                        [&](int64_t at) { visit(simulator.cell(buffer, at), (next++)->real()); });
  };
  for (BlockArgument buffer : function.getArguments())
    forEachCell(buffer, false, [](double &cell, double given) { cell = given; });
  if (failed(simulator.run(function)))
    return failure();
  for (BlockArgument buffer : function.getArguments()) {
    double error = 0, scale = 1;
    forEachCell(buffer, true, [&](double found, double expected) {
      if (found != expected && !(std::isnan(found) && std::isnan(expected)))
        error =
            std::isnan(found - expected) ? INFINITY : std::max(error, std::abs(found - expected));
      scale = std::isfinite(expected) ? std::max(scale, std::abs(expected)) : scale;
    });
    if (error > launchTolerance * scale)
      return function.emitError("the launches are off by ")
             << error << " in " << argumentPort(function, buffer.getArgNumber()).name;
  }
  return success();
}

struct LaunchesPass : PassWrapper<LaunchesPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LaunchesPass)

  StringRef getArgument() const override { return "ssm-test-launches"; }
  StringRef getDescription() const override {
    return "Check that fuse and plan keep every result, on each target, joined or not";
  }

  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Real)))
      return signalPassFailure();
    PortValues values;
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(interpretInto(function, values)))
        return signalPassFailure();
    using ssmc::Target;
    for (const ssmc::CompileOptions &options : {ssmc::CompileOptions{Target::Cpu},
                                                {Target::Cuda},
                                                {Target(Target::Cuda, 75)},
                                                {.target = Target::Cpu, .fuse = false}})
      if (failed(check(options, values)))
        return signalPassFailure();
  }

  LogicalResult check(const ssmc::CompileOptions &options, const PortValues &values) {
    OwningOpRef<ModuleOp> module = getOperation().clone();
    PassManager manager(&getContext());
    addFusionPasses(manager, options);
    manager.addPass(createPlan());
    if (failed(manager.run(*module)))
      return failure();
    Simulator simulator;
    for (auto function : module->getOps<func::FuncOp>())
      if (failed(simulate(function, simulator, values)))
        return failure();
    return success();
  }
};

} // namespace

void registerLaunchesPass() { PassRegistration<LaunchesPass>(); }

} // namespace mlir::ssm
