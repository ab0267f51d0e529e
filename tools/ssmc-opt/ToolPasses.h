// The passes that only ssmc-opt has, and the values on which they run a function.
#pragma once

#include "passes/Passes.h"

namespace mlir::ssm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ToolPasses.h.inc"

/// An argument's attribute `ssm.example = dense<...>` gives its elements. Without one they are
/// pseudo-random in (0.1, 0.9), and depend only on the role and name of the argument's port.
FailureOr<SmallVector<Elements>> exampleArguments(func::FuncOp function);

} // namespace mlir::ssm
