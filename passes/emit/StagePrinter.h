#pragma once

#include "passes/emit/Bindings.h"

namespace mlir::ssm {

/// Prints the struct for `stage`, as docs/kernels.md describes it, and returns the expression that
/// makes an instance.
std::string printStage(StageOp stage, Bindings &bindings, raw_ostream &out);

} // namespace mlir::ssm
