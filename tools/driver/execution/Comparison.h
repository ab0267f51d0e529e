// The precision rule of `ssmc check`.
#pragma once

#include "runtime/core/Tensor.h"

namespace ssmc {

struct Comparison {
  /// The relative L2 error; for integers and bool, the number of elements that differ.
  double error;
  double bound;
  bool exact;

  bool passed() const { return error <= bound; }
};

/// `reference` was computed in float64, and `eager` with every op rounded to its dtype.
Comparison compare(const runtime::Dtype &dtype, std::span<const double> actual,
                   std::span<const double> reference, std::span<const double> eager);

} // namespace ssmc
