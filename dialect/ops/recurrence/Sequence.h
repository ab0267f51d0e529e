// How the kernels of recurrences take the operands that they read and write in place.
#pragma once

#include "dialect/launch/Builder.h"

namespace mlir::ssm {

/// Passes a tensor [B, H, ..., features] as an ssmc::Sequence, copying it if its layout needs that.
SequenceOp sequenceArgument(LaunchBuilder &launches, Value value, bool written);

} // namespace mlir::ssm
