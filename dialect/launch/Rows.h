// The stages of a group with reductions. It passes over each row once for each phase, and a phase
// may use the totals of the phases before it. Softmax has three: maximum, sum and division.
#pragma once

#include "dialect/launch/Builder.h"

namespace mlir::ssm {

/// The stage that stores each row's totals, followed by the stage of each phase.
SmallVector<StageOp> rowStages(LaunchBuilder &launches, const Group &group,
                               ArrayRef<int64_t> order);

} // namespace mlir::ssm
