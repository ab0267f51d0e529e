// The values on which the test passes run a function.
#pragma once

#include "dialect/core/Port.h"

namespace mlir::ssm {

/// An argument's attribute `ssm.example = dense<...>` gives its elements. Without one they are
/// pseudo-random in (0.1, 0.9), and depend only on the role and name of the argument's port.
FailureOr<SmallVector<Elements>> exampleArguments(func::FuncOp function);

} // namespace mlir::ssm
