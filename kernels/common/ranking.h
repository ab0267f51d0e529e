// The order in which both targets sort and search.
#pragma once

#include "common/random.h"

namespace ssmc {

/// NaN is the largest value.
template <class T>
SSMC_ANYWHERE bool below(T a, T b) {
  return a < b || (b != b && a == a); // NOLINT(misc-redundant-expression)
}

/// A value and where it came from. No two of one line compare equal, so any sort is stable.
template <class T, bool Descending>
struct Ranked {
  T value;
  int64_t index;

  SSMC_ANYWHERE bool operator<(const Ranked &other) const {
    const T a = Descending ? other.value : value, b = Descending ? value : other.value;
    return below(a, b) || (!below(b, a) && index < other.index);
  }
};

/// The largest value on offer and its first place, whatever the order of the offers.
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

  /// As ssm.argmax gives it.
  SSMC_ANYWHERE int64_t result(bool unique) const {
    return unique && (tied || value != value) ? -1 : index; // NOLINT(misc-redundant-expression)
  }
};

} // namespace ssmc
