// Finds where a few elements of a view lie in the view's root, by arithmetic on their indices. No
// value that is built here is larger than the elements themselves.
#pragma once

#include "dialect/core/Term.h"

namespace mlir::ssm {

/// Some elements of an imported tensor. Complex numbers count as pairs of real ones throughout.
struct Selection {
  Value view;
  /// Indices along `axis`: a vector that serves every line, or one for each selected element. Null
  /// selects the whole view.
  Term positions;
  int64_t axis = 0;

  Extent count() const;

  /// The length of the contiguous, aligned runs in which the selected elements lie in the root. It
  /// is null if a view on the way changes values, as a conjugation does.
  std::optional<Extent> runLength() const;

  /// With the root cut into rows of `length`, which divides `runLength`, the number of each
  /// selected row.
  Term rows(Extent length, OpSite site) const;
};

} // namespace mlir::ssm
