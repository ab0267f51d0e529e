#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// Chooses the fewest bytes for forward to save, such that backward can recompute the rest of what
/// it reads by cheap, fusible ops alone.
///
/// `joint` holds both passes, and `forward` the values that forward has. The result is in program
/// order, and names an argument only if forward's caller will have overwritten it.
SmallVector<Value> chooseSaved(func::FuncOp joint, const DenseSet<Value> &forward);

} // namespace mlir::ssm
