// An access is strided if its memory is contiguous along one axis while its stage's innermost loop
// runs along another. These functions send large strided accesses through a tiled transpose.
#pragma once

#include "dialect/launch/Builder.h"

namespace mlir::ssm {

/// Makes each large access that is strided in `order` use a transposed copy. The copy for a load is
/// made now, and that of a store is written back after the next launch. Returns `stage`.
StageOp alignAccesses(LaunchBuilder &launches, StageOp stage, ArrayRef<int64_t> order);

/// The same for a stage that only yields a value. If all its large loads are strided alike, one
/// transpose computes that value instead. Returns the stage to use in its place.
StageOp alignOperand(LaunchBuilder &launches, StageOp stage, ArrayRef<int64_t> order);

/// The first of `orders` in which `stage` loads the most elements contiguously.
Axes bestOrderToLoad(StageOp stage, ArrayRef<Axes> orders);

/// The epilogue of a group, with its accesses aligned to the group's order.
inline StageOp alignedEpilogue(LaunchBuilder &launches, const Group &group) {
  return alignAccesses(launches, launches.epilogue(group), *group.order);
}

/// Launches a stage that only loads and stores: as a map in `order`, or as a transpose.
void launchMap(LaunchBuilder &launches, StageOp body, ArrayRef<int64_t> order);

/// Copies `from` to new memory that is dense in `order`. That expands an axis of stride zero.
Memory copyInOrder(LaunchBuilder &launches, Location location, const Memory &from,
                   ArrayRef<Extent> sizes, ArrayRef<int64_t> order);

} // namespace mlir::ssm
