// Follows the time axis back through the ops that treat every step alike and alone.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// For each operand of `op`, the axis that runs along axis `time` of the result, or -1 if the
/// operand is the same at every step. Fails unless a step of the result needs only that step of the
/// operands, and does not depend on which step it is.
FailureOr<Shape> operandTimeAxes(Operation *op, int64_t time);

} // namespace mlir::ssm
