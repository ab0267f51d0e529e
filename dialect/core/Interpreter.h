// Runs a function by its ops' float64 meanings. This defines the numbers that code must reproduce.
#pragma once

#include "dialect/core/Interfaces.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// Takes and returns row-major elements. With `roundEveryOp`, each float is rounded to its type, as
/// in eager PyTorch; otherwise only integers are.
FailureOr<SmallVector<Elements>> interpret(func::FuncOp function, ArrayRef<Elements> arguments,
                                           bool roundEveryOp = false);

} // namespace mlir::ssm
