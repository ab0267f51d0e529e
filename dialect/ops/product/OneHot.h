// A one-hot tensor, as the indices that it stands for.
#pragma once

#include "dialect/ops/Match.h"

namespace mlir::ssm {

struct OneHot {
  /// Matches index == iota along `axis`, converted, and perhaps with whole rows set to zero.
  static std::optional<OneHot> of(const Embedded &value, int64_t axis);

  /// The axes along which the index changes, in ascending order.
  Shape rows() const;
  /// The index along these axes of `space`; -1 for a row of zeros.
  Term places(OpSite site, ArrayRef<int64_t> along, ArrayRef<int64_t> space) const;
  /// The elements of `source` that the ones pick, in `space` without the axis. The gather is over
  /// the source's own axes, so that its adjoint is no larger than the source.
  Term pick(OpSite site, const Embedded &source, ArrayRef<int64_t> space) const;

  int64_t axis;
  Embedded index;
  /// Each with the value that it has where a row is kept.
  SmallVector<std::pair<Embedded, bool>, 1> masks;
};

void addOneHotPatterns(RewritePatternSet &patterns);

} // namespace mlir::ssm
