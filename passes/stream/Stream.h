// The stream pass, and what it tells the passes after it.
#pragma once

#include "dialect/Ops.h"
#include "passes/emit/Program.h"

namespace mlir::ssm {

/// The timing of a module that the stream pass has made.
std::optional<ssmc::StreamForm> streamFormOf(ModuleOp module);

} // namespace mlir::ssm
