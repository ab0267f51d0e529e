// Which keys a mask that is built from positions can let a query see.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Bounds on a query's position less a key's. They may be infinite.
struct Band {
  double least = -INFINITY, most = INFINITY;
};

/// Outside the band, an attention's `bias` hides every key, however long the sequence is.
Band bandOf(Value bias);

} // namespace mlir::ssm
