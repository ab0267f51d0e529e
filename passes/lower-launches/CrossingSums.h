// A norm's backward sums the same elements along rows and along columns. On a GPU, one launch can
// do both and fetch them once.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Replaces each such pair of launches in `function` by an `ssm.launch.reduce_both`.
void joinCrossingSums(func::FuncOp function);

} // namespace mlir::ssm
