// The derivative of a loop is a loop in the other direction.
#pragma once

#include "dialect/Ops.h"
#include "dialect/ops/control/Activity.h"

namespace mlir::ssm {

/// From the cotangents of a loop's results, builds those of its operands. Any of either may be
/// null. The loop's users are moved to a copy of it that also stacks what backward reads.
FailureOr<SmallVector<Value>> buildLoopGradients(OpBuilder &builder, LoopOp loop,
                                                 ArrayRef<Value> cotangents,
                                                 const Activity &activity);

} // namespace mlir::ssm
