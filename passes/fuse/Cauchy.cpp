// cauchy, whose planes are all made at once, so that a Woodbury step can be its epilogue.

#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// A stage that yields every plane of `operands`.
StageOp planesStage(Lowering &lowering, StringRef role, ValueRange operands) {
  StageOp stage = lowering.stage(operands[0].getLoc(), role, shapeOf(operands[0]).drop_front());
  ElementBuilder elements(lowering, stage);
  for (Value planes : operands)
    for (int64_t plane : llvm::seq(shapeOf(planes)[0]))
      giveValue(stage, elements.at(planes, indexWithout(planes, 0, plane)));
  return inRows(stage);
}

void lowerCauchy(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  auto op = cast<CauchyOp>(group.anchor);
  StageOp store = lowering.epilogue(group);
  alignAccesses(lowering, store, order);
  ArrayRef<int64_t> shape = shapeOf(op).drop_front();
  lowering.launch(
      op.getLoc(), "cauchy", {cppName(elementOf(op)).str(), std::to_string(op.getPower())},
      {lowering.aggregate("ssmc::CauchyShape",
                          {countOf(shape.drop_back()), shapeOf(op.getW()).back(), shape.back()}),
       planesStage(lowering, "Sources", {op.getW(), op.getV()}),
       planesStage(lowering, "Targets", op.getZ()), inRows(store)});
}

} // namespace

const Template cauchyTemplate{rowMajorOnly, lowerCauchy};

} // namespace mlir::ssm
