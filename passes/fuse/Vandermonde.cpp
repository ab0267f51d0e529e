// vandermonde and vandermonde_adjoint, whose stages see a mode as its real and imaginary parts.

#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// From an index of [..., N] to one part of that mode in [..., N, 2].
AffineMap partIndex(Value modes, int64_t part) {
  ArrayRef<int64_t> space = shapeOf(modes).drop_back();
  AffineMap own = followAxes(modes.getContext(), space, allAxes(int64_t(space.size())));
  return own.insertResult(getAffineConstantExpr(part, modes.getContext()), space.size());
}

/// The last axis is the run, and the others count the rows.
StageOp settled(StageOp stage) {
  auto last = int64_t(stage.getSizes().size()) - 1;
  settle(stage, {Shape(), allAxes(last), {last}});
  return stage;
}

StageOp modesStage(Lowering &lowering, ValueRange operands) {
  StageOp stage = lowering.stage(operands[0].getLoc(), "Modes", shapeOf(operands[0]).drop_back());
  ElementBuilder elements(lowering, stage);
  for (Value modes : operands)
    for (int64_t part : {0, 1})
      giveValue(stage, elements.at(modes, partIndex(modes, part)));
  return settled(stage);
}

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
      {problem(lowering, op.getX(), op), modesStage(lowering, op.getOperands()), settled(store)});
}

void lowerAdjoint(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<VandermondeAdjointOp>(group.anchor);
  Value signal = op.getSignal();
  StageOp source =
      alignOperand(lowering, lowering.operandStage("Signal", signal), allAxes(rankOf(signal)));
  StageOp store = lowering.stage(op.getLoc(), "Store", shapeOf(op).drop_back());
  for (int64_t part : {0, 1}) {
    Memory memory = lowering.memoryOf(op, partIndex(op, part));
    appendStore(store, op.getLoc(), takeValue(store, elementOf(op)), memory.buffer,
                memory.position);
  }
  lowering.launch(op.getLoc(), "vandermonde_adjoint", cppName(elementOf(signal)).str(),
                  {problem(lowering, op, signal), modesStage(lowering, op.getX()), settled(source),
                   settled(store)});
}

/// All real parts, then all imaginary parts.
SmallVector<Shape> partsApart(const Group &group, ssmc::Target) {
  auto parts = int64_t(group.space.size()) - 1;
  Shape order = allAxes(parts);
  order.insert(order.begin(), parts);
  return {order};
}

} // namespace

const Template vandermondeTemplate{rowMajorOnly, lowerVandermonde};
const Template vandermondeAdjointTemplate{partsApart, lowerAdjoint, /*takesEpilogue=*/false};

} // namespace mlir::ssm
