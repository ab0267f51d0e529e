#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// Reverse mode, in place. Appends a cotangent argument for each result that has a gradient path,
/// and a gradient result for each argument that such a path reaches. What it builds are ordinary
/// ops, so applying it again gives second derivatives.
void appendGradients(func::FuncOp function);

} // namespace mlir::ssm
