// Splits a range of a row-major index space into runs along its last coordinate.
#pragma once

#include "support/cpu/parallel.h"

namespace ssmc::cpu {

/// A position in the flattened (c0, c1, c2). It divides only once, when it is made.
struct Cursor {
  Index c0, c1, c2;

  SSMC_INLINE Cursor(Extents extents, Index position) : c0(0), c1(0), c2(position) {
    if (position >= extents.c2) {
      const Index row = position / extents.c2;
      c0 = row / extents.c1;
      c1 = row % extents.c1;
      c2 = position % extents.c2;
    }
  }

  /// The longest run from here of at most `limit` elements.
  SSMC_INLINE Run run(Extents extents, Index limit) const {
    return {int(min(extents.c2 - c2, limit))};
  }

  SSMC_INLINE void advance(Extents extents, Run run) {
    c2 += run.count;
    if (c2 < extents.c2)
      return;
    c2 = 0;
    if (++c1 == extents.c1) {
      c1 = 0;
      ++c0;
    }
  }
};

} // namespace ssmc::cpu
