// Gives each mlstm its kernels.
#pragma once

#include "dialect/core/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

/// Replaces each mlstm by its chunkwise form, which has only a first derivative, where
/// `chunkwise` allows that and the target has the kernels; and otherwise by plain ops.
void expandMlstms(ModuleOp module, ssmc::Target target, bool chunkwise, bool plainKernels);

} // namespace mlir::ssm
