// What to do when memory is contiguous along one axis and a stage runs along another.
#pragma once

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {

/// Sends each large access that would cut across `order` through a transposed copy: loads now, and
/// stores after the next launch.
void alignAccesses(Lowering &lowering, StageOp stage, ArrayRef<int64_t> order);

/// The same for a stage that only yields a value. If all of its large loads cut across, it computes
/// the value inside one transpose. Returns the stage to use in its place.
StageOp alignOperand(Lowering &lowering, StageOp stage, ArrayRef<int64_t> order);

/// Launches a stage that only loads and stores: as a map in `order`, or as a transpose.
void launchMap(Lowering &lowering, StageOp body, ArrayRef<int64_t> order);

/// Copies `from` to new memory in `order`, repeating it along the axes where it does not move.
Memory copyInOrder(Lowering &lowering, Location location, const Memory &from,
                   ArrayRef<int64_t> sizes, ArrayRef<int64_t> order);

} // namespace mlir::ssm
