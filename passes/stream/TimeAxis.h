// Chooses which axis of which input is time.
#pragma once

#include "passes/stream/Timeline.h"

namespace mlir::ssm {

/// The candidates are the inputs' axes along which the model has recurrences or attention; failing
/// those, windows; and failing those, padding. Of those that can be streamed it takes the one with
/// the least delay, and then the longest. If none can, it gives the longest, with its obstacle. It
/// gives null if there is no candidate.
std::unique_ptr<Timeline> chooseTimeline(func::FuncOp function);

} // namespace mlir::ssm
