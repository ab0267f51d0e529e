#include "dialect/ops/control/Activity.h"

namespace mlir::ssm {

Activity::Activity(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments())
    if (argumentPort(argument).requiresGrad)
      active.insert(argument);
}

void Activity::visit(Operation *op) {
  if (auto loop = dyn_cast<LoopOp>(op)) {
    Activity body = inside(loop);
    for (auto [place, result, value] : llvm::enumerate(loop.getResults(), loop.yielded()))
      if (body.has(place < loop.carries() ? loop.carried()[place] : value))
        add(result);
  } else if (llvm::any_of(op->getOpOperands(), [&](OpOperand &x) { return flowsInto(x); })) {
    active.insert_range(op->getResults());
  }
}

Activity Activity::inside(LoopOp loop) const {
  Activity body(ArrayRef<Value>{});
  for (auto [argument, operand] : llvm::zip(loop.getBody()->getArguments(), loop.getOperands()))
    if (has(operand))
      body.add(argument);
  for (bool grew = true; std::exchange(grew, false);) {
    for (Operation &op : loop.getBody()->without_terminator())
      body.visit(&op);
    for (auto [carried, next] : llvm::zip(loop.carried(), loop.yielded()))
      grew |= body.has(next) && body.active.insert(carried).second;
  }
  return body;
}

bool Activity::flowsInto(OpOperand &operand) const {
  Operation *op = operand.getOwner();
  if (auto custom = dyn_cast<CustomOp>(op))
    return operand.getOperandNumber() >= custom.getValues().size() && has(operand.get());
  if (isa<LoopOp>(op))
    return has(operand.get());
  bool cut = isa<DetachOp>(op) || (isa<GraftOp>(op) && operand.getOperandNumber() == 0);
  return !cut && has(operand.get()) && isa<Computation, Evaluated>(op) &&
         isInexact(elementOf(op->getResult(0)));
}

} // namespace mlir::ssm
