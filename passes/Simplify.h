#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::ssm {

/// Brings functional IR to the dialect's canonical form, without repeated or dead ops, applying any
/// further patterns that `addPatterns` gives along the way.
void simplify(Operation *root, function_ref<void(RewritePatternSet &)> addPatterns = {});

/// Removes detach, graft and custom ops. Call it once no further derivative will be built.
void eraseGradientPaths(Operation *root);

/// Removes the dead ops of a function on values, and changes nothing else.
void eraseUnused(func::FuncOp function, bool keepsExchanges = true);

} // namespace mlir::ssm
