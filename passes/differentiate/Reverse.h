// Reverse mode. What it builds are ordinary ops, so applying it again gives second derivatives.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// The gradient for each of `inputs`, or null if no path reaches it. Fails, with a diagnostic, if
/// one leads through an op whose derivative the model refuses.
FailureOr<SmallVector<Value>> buildGradients(OpBuilder &builder, ArrayRef<Value> outputs,
                                             ArrayRef<Value> cotangents, ArrayRef<Value> inputs);

/// Appends a cotangent argument for each result that has a gradient path, and a gradient result for
/// each argument that such a path reaches.
LogicalResult appendGradients(func::FuncOp function);

} // namespace mlir::ssm
