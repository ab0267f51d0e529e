// The order in which both targets sort.
#pragma once

#include "common/random.h"

namespace ssmc {

/// A value and where it came from. No two of one line compare equal, so any sort is stable.
template <class T, bool Descending>
struct Ranked {
  T value;
  int64_t index;

  SSMC_ANYWHERE bool operator<(const Ranked &other) const {
    const T a = Descending ? other.value : value, b = Descending ? value : other.value;
    return below(a, b) || (!below(b, a) && index < other.index);
  }

private:
  /// NaN is the largest value.
  static SSMC_ANYWHERE bool below(T a, T b) {
    return a < b || (b != b && a == a); // NOLINT(misc-redundant-expression)
  }
};

} // namespace ssmc
