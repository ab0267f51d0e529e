// Drops what follows from the ranges of positions: the checks and the wrapping of indices that are
// built from `arange`. Their formulas hold the example's length, which a stream does not have.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

void dropKnownChecks(func::FuncOp function);

} // namespace mlir::ssm
