// Recognises a one-hot tensor, and recovers the indices that it was made from.
#pragma once

#include "dialect/ops/Match.h"

namespace mlir::ssm {

struct OneHot {
  /// Matches index == iota along `axis`, converted, and perhaps with whole rows set to zero.
  static std::optional<OneHot> of(const Embedded &value, int64_t axis);

  /// The axes along which the index changes, in ascending order.
  Axes rows() const;
  /// The index along these axes of `space`; -1 for a row of zeros.
  Term places(OpSite site, ArrayRef<int64_t> along, ArrayRef<Extent> space) const;
  /// The elements of `source` at the positions of the ones, in `space` without the one-hot axis.
  /// `source` is not broadcast before the gather, so that the gather's adjoint is no larger than
  /// it.
  Term pick(OpSite site, const Embedded &source, ArrayRef<Extent> space) const;

  int64_t axis;
  Embedded index;
  /// Conditions that set whole rows to zero, each with the truth value for which a row is kept.
  SmallVector<std::pair<Embedded, bool>, 1> masks;
};

void addOneHotPatterns(RewritePatternSet &patterns);

} // namespace mlir::ssm
