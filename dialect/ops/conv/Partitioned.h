// A long filter on a stream.
#pragma once

#include "dialect/stream/Rule.h"

namespace mlir::ssm {

/// The rule of any long convolution, by uniformly partitioned overlap-save. It adds no delay.
std::optional<BlockRule> partitionedRule(LongConvOp op, const TimeQuery &query);

} // namespace mlir::ssm
