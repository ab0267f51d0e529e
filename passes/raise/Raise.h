// The work of the raise pass, for a pass that has exposed more ops.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

void raiseOps(ModuleOp module);

} // namespace mlir::ssm
