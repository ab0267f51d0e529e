// Replaces each function on values by one that launches kernels over buffers. The steps, in order:
// Searches, Pins, Conditions, Nodes, Groups, Layout, and then each group's template (Templates.h).

#include "dialect/core/Port.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/fuse/Lowering.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_FUSE
#include "SsmPasses.h.inc"

namespace {

/// The buffer behind a port: an argument of `function`, or a slot of the tape.
Value bufferFor(func::FuncOp function, const Port &port, Type element) {
  if (port.role == Role::Saved) {
    OpBuilder builder(function.front().getTerminator());
    uint64_t slot = 0;
    StringRef(port.name).getAsInteger(10, slot);
    return TapeOp::create(builder, function.getLoc(),
                          MemRefType::get({countOf(port.shape)}, element), slot, IntegerAttr());
  }
  int64_t reach = 1;
  for (auto [size, stride] : llvm::zip_equal(port.shape, port.strides))
    reach += (size - 1) * stride;
  return addArgument(function, MemRefType::get({reach}, element), port);
}

void fuse(func::FuncOp function, SavedStrides &saved, const Gates &gates,
          const FuseOptions &options) {
  bool join = options.join;
  Searches searches(function, join && !options.plainKernels);
  Pins pins(function, saved, searches, join);
  Nodes nodes(function, pins, join);
  std::list<Group> groups =
      formGroups(function, pins, nodes, Conditions(function, gates, searches), join);
  Layout layout(groups, pins, nodes, options.target);

  OpBuilder builder(function);
  func::FuncOp fused = createFunction(builder, function.getLoc(), function.getName());
  Lowering lowering(fused, nodes, layout, options);
  for (BlockArgument argument : function.getArguments())
    lowering.bind(argument, bufferFor(fused, argumentPort(function, argument.getArgNumber()),
                                      elementOf(argument)));
  for (auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Port port = resultPort(function, index);
    lowering.bind(result, bufferFor(fused, port, elementOf(result)));
    if (std::optional<Place> place = layout.placeOf(result); place && port.role == Role::Saved)
      saved[port.name] = place->position.strides;
  }
  for (const Group &group : groups) {
    lowering.condition = group.condition;
    templateFor(group).lower(lowering, group, layout.orderOf(group));
  }
}

struct Fuse : impl::FuseBase<Fuse> {
  using FuseBase::FuseBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(verifyContract(module, Contract::Real)))
      return signalPassFailure();
    SavedStrides saved; // Forward comes first, and chooses these for backward.
    Gates gates(module);
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      fuse(function, saved, gates, {target, join, plainKernels, fusedProducts});
    for (func::FuncOp function : functions)
      function.erase();
    if (failed(verifyContract(module, Contract::Launches)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::ssm
