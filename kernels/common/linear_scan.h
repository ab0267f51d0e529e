// One step of a linear scan, for both targets. Include the target's stage.h first, since it defines
// `fma`.
#pragma once

#include "common/random.h"

namespace ssmc {

/// A real number, or with two parts a complex one. V is a scalar or a vector.
template <class V, int Parts>
struct ScanNumber {
  V part[Parts];

  template <class W>
  SSMC_ANYWHERE ScanNumber<W, Parts> to() const {
    if constexpr (Parts == 1)
      return {{W(part[0])}};
    else
      return {{W(part[0]), W(part[1])}};
  }

  SSMC_ANYWHERE auto is_zero() const { return part[0] == 0 && part[Parts - 1] == 0; }

  SSMC_ANYWHERE ScanNumber operator*(ScanNumber x) const {
    if constexpr (Parts == 1)
      return {{part[0] * x.part[0]}};
    else
      return {{fma(-part[1], x.part[1], part[0] * x.part[0]),
               fma(part[1], x.part[0], part[0] * x.part[1])}};
  }

  /// This plus a x.
  SSMC_ANYWHERE ScanNumber plus_product(ScanNumber a, ScanNumber x) const {
    if constexpr (Parts == 1)
      return {{fma(a.part[0], x.part[0], part[0])}};
    else
      return {{fma(-a.part[1], x.part[1], fma(a.part[0], x.part[0], part[0])),
               fma(a.part[1], x.part[0], fma(a.part[0], x.part[1], part[1]))}};
  }

  /// This state becomes a h + b. A decay of zero forgets it, even if it is not finite.
  SSMC_ANYWHERE void advance(ScanNumber a, ScanNumber b) {
    part[0] = a.is_zero() ? V{} : part[0];
    if constexpr (Parts == 2)
      part[1] = a.is_zero() ? V{} : part[1];
    *this = b.plus_product(a, *this);
  }
};

} // namespace ssmc
