// Honours the regions that the model checkpointed.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// Gives each region its own broadcast of a shared value, such as a bias. The cotangents of a
/// shared broadcast would all be kept until they can be added.
void separateBroadcasts(func::FuncOp function);

/// Gives the backward of each region its own copy of the region's `forward` values, so that only
/// the region's inputs are left to save. Nothing may simplify `joint` afterwards, since that would
/// merge the copies again.
void recomputeCheckpoints(func::FuncOp joint, const DenseSet<Value> &forward);

} // namespace mlir::ssm
