// Replaces each scheduled function on values by one that launches kernels over flat buffers. The
// anchor of each group builds the group's launches, through the interface KernelLowering.

#include "dialect/launch/Builder.h"
#include "passes/Passes.h"
#include "passes/lower-launches/CrossingSums.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_LOWERLAUNCHES
#include "SsmPasses.h.inc"

namespace {

/// The buffer behind a port: an argument of `function`, or a slot of the tape.
Value bufferFor(func::FuncOp function, SignatureEdit &signature, const Port &port, Type element) {
  if (port.role == Role::Saved) {
    OpBuilder builder(function.front().getTerminator());
    uint64_t slot = 0;
    StringRef(port.name).getAsInteger(10, slot);
    return TapeOp::create(builder, function.getLoc(), bufferType(countOf(port.shape), element),
                          slot, IntegerAttr());
  }
  return signature.addArgument(bufferType(port.span(), element), port);
}

void replaceByLaunches(func::FuncOp function, ssmc::Target target, bool fusedProducts) {
  Schedule schedule(function);
  OpBuilder builder(function);
  func::FuncOp lowered = createFunction(builder, function.getLoc(), function.getName());
  lowered.setVisibility(function.getVisibility());
  SignatureEdit signature(lowered);
  LaunchBuilder launches(lowered, schedule, target, fusedProducts);
  for (BlockArgument argument : function.getArguments())
    launches.bind(argument,
                  bufferFor(lowered, signature, argumentPort(argument), elementOf(argument)));
  for (auto [index, result] : llvm::enumerate(returnedBy(function))) {
    Operation *op = result.getDefiningOp();
    launches.bind(isAliasingReshape(op) ? op->getOperand(0) : result,
                  bufferFor(lowered, signature, resultPort(function, index), elementOf(result)));
  }
  for (Group &group : schedule.groups) {
    launches.condition = group.condition;
    if (group.anchor)
      group.anchor.lower(launches, group);
    else
      lowerPlainLoop(launches, group);
  }
  if (target == ssmc::Target::Cuda)
    joinCrossingSums(lowered);
  function.erase();
}

struct LowerLaunches : impl::LowerLaunchesBase<LowerLaunches> {
  using LowerLaunchesBase::LowerLaunchesBase;

  LogicalResult run(ModuleOp module) override {
    for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
      replaceByLaunches(function, {target, sm}, fusedProducts);
    for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (function.isPrivate()) // It is a loop's body, and has been copied into that.
        function.erase();
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
