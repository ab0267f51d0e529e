// Fuses and plans a module, and checks that the launches give what the interpreter gave before.

#include "dialect/core/Interpreter.h"
#include "dialect/launch/Simulator.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_LAUNCHESPASS
#include "ToolPasses.h.inc"

namespace {

/// Nothing is rounded to its type on either side, so only the order of sums differs.
constexpr double launchTolerance = 1e-9;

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
    values.try_emplace({port.role, port.name}, elements);
  }
  return interpret(function, values);
}

LogicalResult simulate(func::FuncOp function, Simulator &simulator, const PortValues &values) {
  auto forEachCell = [&](BlockArgument buffer, bool results, auto visit) {
    Port port = argumentPort(buffer);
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
             << error << " in " << argumentPort(buffer).name;
  }
  return success();
}

struct LaunchesPass : impl::LaunchesPassBase<LaunchesPass> {
  LogicalResult run(ModuleOp module) override {
    PortValues values;
    for (auto function : module.getOps<func::FuncOp>())
      if (failed(interpretInto(function, values)))
        return failure();
    using ssmc::Target;
    for (const ssmc::CompileOptions &options : {ssmc::CompileOptions{Target::Cpu},
                                                {Target::Cuda},
                                                {Target(Target::Cuda, 75)},
                                                {.target = Target::Cpu, .fuse = false}}) {
      OwningOpRef<ModuleOp> planned = module.clone();
      PassManager manager(&getContext());
      addFusionPasses(manager, options);
      manager.addPass(createPlan());
      if (failed(manager.run(*planned)))
        return failure();
      for (Simulator simulator; auto function : planned->getOps<func::FuncOp>())
        if (failed(simulate(function, simulator, values)))
          return failure();
    }
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
