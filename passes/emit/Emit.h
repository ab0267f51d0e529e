#pragma once

#include "passes/emit/Program.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

ssmc::Program emitProgram(ModuleOp module, ssmc::Target target);

} // namespace mlir::ssm
