#include "dialect/ops/control/Activity.h"

#include "dialect/Ops.h"

namespace mlir::ssm {

Activity::Activity(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments())
    if (argumentPort(function, argument.getArgNumber()).requiresGrad)
      active.insert(argument);
}

void Activity::visit(Operation *op) {
  if (llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) { return flowsInto(operand); }))
    active.insert_range(op->getResults());
}

bool Activity::flowsInto(OpOperand &operand) const {
  Operation *op = operand.getOwner();
  if (auto custom = dyn_cast<CustomOp>(op))
    return operand.getOperandNumber() >= custom.getValues().size() && has(operand.get());
  bool cut = isa<DetachOp>(op) || (isa<GraftOp>(op) && operand.getOperandNumber() == 0);
  return !cut && has(operand.get()) && isa<Computation, Composite>(op) &&
         isInexact(elementOf(op->getResult(0)));
}

} // namespace mlir::ssm
