// Our own half-precision product.
#include "../product.h"

#include "product/cuda/mma_gemm.h"

namespace ssmc::test {
namespace {

template <class In, int Groups, int Inner>
void check(GemmShape s, int layout) {
  describe("mma_gemm", {Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, layout});
  const Product<In> p(s, Groups, layout);
  check_stores<float, Inner, Groups>({s.batch, s.m, s.n}, p.direct(), 1e-6,
                                     [&](const Launch &launch, auto store) {
                                       return cuda::mma_gemm<Groups>(launch, s, p.a, p.b, store);
                                     });
}

template <class In, int Groups, int Inner>
void check() {
  // Aligned operands over several tiles, a sum that blocks share, and tiles with odd edges.
  for (const GemmShape s :
       {GemmShape{2, 136, 144, 40, 1}, {1, 24, 40, 200, 7}, {1, 133, 131, 9, 2}})
    for (int layout = 0; layout < 4; ++layout)
      check<In, Groups, Inner>(s, layout);
}

/// Single lines, and operands that repeat or go backwards.
template <class In, int Groups, int Inner>
void check_odd_layouts() {
  for (const GemmShape s : {GemmShape{1, 1, 20, 128, 1},
                            {3, 29, 37, 19, 1},
                            {2, 21, 50, 7, 5},
                            {1, 70, 1, 33, 1},
                            {2, 17, 18, 1, 3}})
    for (int layout = 0; layout < 16; ++layout)
      check<In, Groups, Inner>(s, layout);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check<BFloat, 1, 2>();
  check<BFloat, 2, 1>();
  check<Half, 3, 1>();
  check<BFloat, 3, 2>();
  check<Half, 4, 2>();
  check_odd_layouts<BFloat, 2, 1>();
  check_odd_layouts<Half, 4, 2>();
  return report();
}
