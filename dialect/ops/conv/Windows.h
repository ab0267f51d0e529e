// What the three ops of Windows.td share.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

struct WindowFactors {
  Value y, x, w;
  Shape strides, padding, dilations;
  bool tf32 = false;

  int64_t spatialAxes() const { return int64_t(strides.size()); }
  /// The factor that the op which `computes` it gives.
  Value &factor(ConvResult computes) {
    return computes == ConvResult::Output ? y : computes == ConvResult::Input ? x : w;
  }
  WindowShape shape() const;
};

/// Computes one factor, of this shape, from the other two. Its own field of `factors` is ignored.
Term slideWindows(OpSite site, ConvResult computes, ArrayRef<Extent> shape,
                  const WindowFactors &factors);

/// Offers the kernel of `ssm.conv` or `ssm.conv_adjoint`, and ignores any other op.
void offerWindows(Operation *op, Choice &choice);

} // namespace mlir::ssm
