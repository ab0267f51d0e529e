// The order in which both targets sort and search.
#pragma once

#include "common/random.h"

namespace ssmc {

/// NaN is the largest value.
template <class T>
SSMC_ANYWHERE bool below(T a, T b) {
  return a < b || (b != b && a == a); // NOLINT(misc-redundant-expression)
}

/// A value with its index. The index breaks ties, which makes any sorting algorithm stable.
template <class T, bool Descending>
struct Ranked {
  T value;
  int64_t index;

  SSMC_ANYWHERE bool operator<(const Ranked &other) const {
    const T a = Descending ? other.value : value, b = Descending ? value : other.value;
    return below(a, b) || (!below(b, a) && index < other.index);
  }
};

/// A running argmax: the largest value offered and its lowest index, in any order of offers.
template <class T, class Place = int64_t>
struct Leader {
  T value = 0;
  Place index = -1; ///< Negative until the first offer.
  bool tied = false;

  SSMC_ANYWHERE void offer(const Leader &other) {
    if (other.index < 0)
      return;
    if (index < 0 || below(value, other.value)) {
      *this = other;
    } else if (!below(other.value, value)) {
      index = index < other.index ? index : other.index;
      tied = true;
    }
  }

  /// The result of ssm.argmax. With `unique`, a tie or a NaN gives -1.
  SSMC_ANYWHERE int64_t result(bool unique) const {
    return unique && (tied || value != value) ? -1 : index; // NOLINT(misc-redundant-expression)
  }
};

} // namespace ssmc
