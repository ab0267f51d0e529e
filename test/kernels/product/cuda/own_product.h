// The checks of our own half-precision products. `Kernel::run` calls the template.
#pragma once

#include "../product.h"

namespace ssmc::test {

template <class Kernel>
struct OwnProduct {
  template <class In, int Groups, int Inner>
  static void check(GemmShape s, int layout) {
    describe("product", {Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, layout});
    const Product<In> p(s, Groups, layout);
    check_stores<float, Inner, Groups>(
        {s.batch, s.m, s.n}, p.direct(), 1e-6, [&](const Launch &launch, auto store) {
          return Kernel::template run<Groups>(launch, s, p.a, p.b, store);
        });
  }

  template <class In, int Groups, int Inner>
  static void check() {
    // Aligned operands over several tiles, a sum that blocks share, and tiles with odd edges.
    for (const GemmShape s : {GemmShape{2, 136, 144, 40, 1},
                              {1, 24, 40, 200, 7},
                              {1, 133, 131, 9, 2},
                              {1, 8, 8, 1096, 2}})
      for (int layout = 0; layout < 4; ++layout)
        check<In, Groups, Inner>(s, layout);
  }

  /// Single lines, and operands that repeat or go backwards.
  template <class In, int Groups, int Inner>
  static void check_odd_layouts() {
    for (const GemmShape s : {GemmShape{1, 1, 20, 128, 1},
                              {3, 29, 37, 19, 1},
                              {2, 21, 50, 7, 5},
                              {1, 70, 1, 33, 1},
                              {2, 17, 18, 1, 3}})
      for (int layout = 0; layout < 16; ++layout)
        check<In, Groups, Inner>(s, layout);
  }
};

} // namespace ssmc::test
