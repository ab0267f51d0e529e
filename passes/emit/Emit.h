#pragma once

#include "passes/emit/Program.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

/// The sources and launches of a planned module's @forward and, if it has one, @backward.
ssmc::Program emitProgram(ModuleOp module, ssmc::Target target);

} // namespace mlir::ssm
