// Stages over the modes of a diagonal SSM. A tensor of modes is [..., N, parts], and a stage sees
// all the parts of one mode.
#pragma once

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {

/// Yields the parts of each operand, and then the `skip` of the mode's row, if there is one.
StageOp modesStage(Lowering &lowering, ValueRange operands, Value skip = {});

/// Takes the parts of `result`, and stores them.
StageOp storeModes(Lowering &lowering, Value result);

/// The order of a group whose space is a tensor of modes: each part apart from the others.
SmallVector<Shape> partsApart(const Group &group, ssmc::Target);

} // namespace mlir::ssm
