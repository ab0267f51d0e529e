#pragma once

#include "mlir/IR/PatternMatch.h"

namespace mlir::ssm {

/// Brings functional IR to the dialect's canonical form, without repeated or dead ops, applying any
/// further patterns that `addPatterns` gives along the way.
void simplify(Operation *root, function_ref<void(RewritePatternSet &)> addPatterns = {});

/// Removes the ops that only steer gradients, once no more will be built.
void eraseGradientPaths(Operation *root);

} // namespace mlir::ssm
