#include "dialect/Ops.h"

namespace mlir::ssm {

LogicalResult GradOp::verify() {
  if (!llvm::equal(getOutputs().getTypes(), getCotangents().getTypes()) ||
      !llvm::equal(getInputs().getTypes(), getResultTypes()))
    return emitOpError("needs a cotangent like each output, and a result like each input");
  if (!llvm::all_of(getInputs(), [](Value input) { return input.getDefiningOp<WatchOp>(); }))
    return emitOpError("can differentiate only by results of ssm.watch");
  return success();
}

LogicalResult CustomOp::verifyRegions() {
  if (!llvm::equal(getValues().getTypes(), getResultTypes()))
    return emitOpError("needs a result like each value");
  if (getBackward().empty())
    return getRefusal() ? success() : emitOpError("needs a backward or a refusal");
  Block &body = getBackward().front();
  SmallVector<Type> twice(getResultTypes());
  llvm::append_range(twice, getResultTypes());
  if (!llvm::equal(body.getArgumentTypes(), twice) || !isa<GradientsOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), getInputs().getTypes()))
    return emitOpError("needs a backward from its results and cotangents to its inputs' gradients");
  return success();
}

Elements ExchangeOp::evaluate(Operands operands) {
  return {operands[0], operands[0] + countOf(getSource())};
}

const Family controlFamily{};

} // namespace mlir::ssm
