// What the three convolution ops, and the ops that stand for one, have in common.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// The output y, the input u and the filter k of a convolution. One of them is the op's result.
struct ConvolutionFactors {
  Value y, u, k;
  Extent offset;
  bool tensorCores;

  /// The shortest circular convolution that equals the linear one.
  Extent transformSize() const;
};

/// Builds the op that computes the factor `wanted` from the other two, in the order y, u, k.
Term convolve(ConvResult wanted, ArrayRef<Extent> shape, Term first, Term second, Extent offset,
              bool tensorCores = false);

/// Whether each of `filters`, the leading dimensions of a filter, is that of `signal` or else one.
bool broadcastsOver(Value signal, ArrayRef<Extent> filters);

} // namespace mlir::ssm
