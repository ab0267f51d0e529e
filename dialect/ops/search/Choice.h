// Whether a GPU may use the search kernel, whose bounds come from tensor cores.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

void offerSearch(Operation *op, Choice &choice);

/// False once the kernel has failed a trial. Each argmax in `body` is then made of reductions.
bool maySearch(Block &body);

} // namespace mlir::ssm
