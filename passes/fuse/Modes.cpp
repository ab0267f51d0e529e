#include "passes/fuse/Modes.h"

namespace mlir::ssm {

StageOp modesStage(Lowering &lowering, ValueRange operands, Value skip) {
  ArrayRef<int64_t> space = shapeOf(operands[0]).drop_back();
  auto rank = int64_t(space.size());
  StageOp stage = lowering.stage(operands[0].getLoc(), "Modes", space);
  ElementBuilder elements(lowering, stage);
  for (Value modes : operands)
    for (int64_t part : {0, 1})
      giveValue(stage, elements.at(modes, indexWithout(modes, rank, part)));
  if (skip)
    giveValue(stage, elements.at(skip, followAxes(skip.getContext(), space,
                                                  resized(allAxes(rank), rank - 1, -1))));
  return inRows(stage);
}

StageOp storeModes(Lowering &lowering, Value result) {
  StageOp store = lowering.stage(result.getLoc(), "Store", shapeOf(result).drop_back());
  for (int64_t part : llvm::seq(shapeOf(result).back())) {
    Memory memory = lowering.memoryOf(result, indexWithout(result, rankOf(result) - 1, part));
    appendStore(store, result.getLoc(), takeValue(store, elementOf(result)), memory.buffer,
                memory.position);
  }
  return inRows(store);
}

SmallVector<Shape> partsApart(const Group &group, ssmc::Target) {
  auto parts = int64_t(group.space.size()) - 1;
  Shape order = allAxes(parts);
  order.insert(order.begin(), parts);
  return {order};
}

} // namespace mlir::ssm
