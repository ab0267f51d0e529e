#include "dialect/ops/recurrence/Sequence.h"

#include "dialect/launch/Transposes.h"

namespace mlir::ssm {

SequenceOp sequenceArgument(LaunchBuilder &launches, Value value, bool written) {
  Memory memory = launches.memoryOf(value, ownIndex(value));
  ArrayRef<Extent> shape = shapeOf(value);
  Axes order = allAxes(rankOf(value)),
       steps = nonUnitAxes(shape, ArrayRef(order).drop_front(2).drop_back());
  popCollapsible(steps, shape, memory.position.strides);
  if (!steps.empty() || (shape.back() > 1 && memory.position.strides.back() != 1))
    memory = copyInOrder(launches, value.getLoc(), memory, shape, order);
  ArrayRef<Extent> strides = memory.position.strides;
  return launches.argument<SequenceOp>(memory, written,
                                       Strides{strides[0], strides[1], strides.drop_back().back()});
}

} // namespace mlir::ssm
