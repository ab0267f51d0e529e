// x (memory / norms)^T  ->  (x memory^T) / norms, for a memory that is the model's state. A
// product's operands lie in memory, so the plain form would copy all of it in each pass.

#include "dialect/core/Port.h"
#include "dialect/ops/Match.h"

namespace mlir::ssm {
namespace {

bool isFixedState(Embedded x) {
  while (x.as<DetachOp>())
    x = x.operand(0);
  auto argument = dyn_cast<BlockArgument>(x.value);
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function)
    return false;
  Port port = argumentPort(function, argument.getArgNumber());
  return port.kind == "buffer" && !port.requiresGrad;
}

} // namespace

LogicalResult divideAfterProduct(ContractOp op, PatternRewriter &rewriter) {
  for (unsigned side : {0U, 1U}) {
    Embedded quotient(op.getOperand(side), op.labelsOf(side));
    if (!quotient.as<DivOp>() || elementOf(quotient.value) != elementOf(op) ||
        !isFixedState(quotient.operand(0)) ||
        llvm::any_of(quotient.operand(1).axes, [&](int64_t label) { return label >= rankOf(op); }))
      continue;
    OpSite site(rewriter, op.getLoc());
    Term product = contract(site(op.getOperand(1 - side)), op.labelsOf(1 - side),
                            site(quotient.as<DivOp>().getA()), quotient.axes, shapeOf(op));
    rewriter.replaceOp(
        op, product / quotient.operand(1).arranged(site, allAxes(rankOf(op)), shapeOf(op)));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no operand is state with its rows scaled");
}

} // namespace mlir::ssm
