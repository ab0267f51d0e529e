#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Replaces `loop` by one that gives each thread rows of its own, if its addresses prove that some
/// axis has no dependences.
void divideByRows(LoopLaunch loop);

} // namespace mlir::ssm
