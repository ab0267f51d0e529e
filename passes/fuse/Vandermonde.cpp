// vandermonde and vandermonde_adjoint.

#include "passes/fuse/Modes.h"
#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

ParamOp problem(Lowering &lowering, Value modes, Value signal) {
  ArrayRef<int64_t> shape = shapeOf(modes).drop_back();
  return lowering.aggregate("ssmc::VandermondeShape",
                            {countOf(shape.drop_back()), shape.back(), shapeOf(signal).back()});
}

void lowerVandermonde(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  auto op = cast<VandermondeOp>(group.anchor);
  StageOp store = lowering.epilogue(group);
  alignAccesses(lowering, store, order);
  lowering.launch(
      op.getLoc(), "vandermonde", cppName(elementOf(op)).str(),
      {problem(lowering, op.getX(), op), modesStage(lowering, op.getOperands()), inRows(store)});
}

void lowerAdjoint(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<VandermondeAdjointOp>(group.anchor);
  Value signal = op.getSignal();
  StageOp source =
      alignOperand(lowering, lowering.operandStage("Signal", signal), allAxes(rankOf(signal)));
  lowering.launch(op.getLoc(), "vandermonde_adjoint", cppName(elementOf(signal)).str(),
                  {problem(lowering, op, signal), modesStage(lowering, op.getX()), inRows(source),
                   storeModes(lowering, op)});
}

} // namespace

const Template vandermondeTemplate{rowMajorOnly, lowerVandermonde};
const Template vandermondeAdjointTemplate{partsApart, lowerAdjoint, /*takesEpilogue=*/false};

} // namespace mlir::ssm
