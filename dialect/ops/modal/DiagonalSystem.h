// Recognises a causal long convolution whose filter is a Vandermonde kernel: a diagonal SSM.
#pragma once

#include "dialect/ops/Match.h"

namespace mlir::ssm {

class DiagonalSystem {
public:
  /// Matches without building anything. The filter must be as long as the signal, because a
  /// recurrence cannot express a truncated one.
  static std::optional<DiagonalSystem> of(LongConvOp conv);

  int64_t modes() const;

  /// As the operands of a diagonal_conv, but `v` and `x` are complex.
  struct Parameters {
    Term v, x, skip;
  };
  Parameters build(OpSite site) const;

private:
  explicit DiagonalSystem(Value filter) : filter(filter) {}
  LogicalResult takeTerm(const Embedded &term);

  Value filter;
  std::optional<Embedded> kernel;
  SmallVector<Embedded> scales, skips;
};

} // namespace mlir::ssm
