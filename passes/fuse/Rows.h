// The stages of a group that goes over each row once or more, and combines it into totals.
#pragma once

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {

/// One pass over the group's space. It takes the anchor's results, if there is one, and then the
/// totals of the earlier phases.
StageOp phaseStage(Lowering &lowering, const Group &group, unsigned phase, const Twine &role);

/// The stage that stores each row's results, and then every phase, running in `order`.
SmallVector<StageOp> rowStages(Lowering &lowering, const Group &group, ArrayRef<int64_t> order);

} // namespace mlir::ssm
