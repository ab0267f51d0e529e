// Rewrites ops into forms that show how they treat time.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Turns gathers that pad or resample into slices, and restores the axes that a lookup has
/// flattened.
void exposeTime(func::FuncOp function);

/// Replaces an op that has no rule for the time axis by plainer ones, which may have. Returns false
/// if there are none.
bool takeApart(Operation *op);

} // namespace mlir::ssm
