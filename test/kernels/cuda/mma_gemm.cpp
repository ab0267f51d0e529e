// The paths of the tensor-core kernel that the small, odd shapes of ../gemm.cpp do not take.
#include "../product.h"

#include "cuda/gemm.h"

namespace ssmc::test {
namespace {

template <class In, int Groups, int Inner>
void check() {
  // Aligned operands over several tiles, a sum that blocks share, and tiles with odd edges.
  for (const GemmShape s :
       {GemmShape{2, 136, 144, 40, 1}, {1, 24, 40, 200, 7}, {1, 133, 131, 9, 2}})
    for (int layout = 0; layout < 4; ++layout) {
      describe("mma_gemm", {Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, layout});
      const Product<In> p(s, Groups, layout);
      check_stores<float, Inner, Groups>(
          {s.batch, s.m, s.n}, p.direct(), 1e-6, [&](const Launch &launch, auto store) {
            return cuda::gemm<float, Groups, false>(launch, s, p.a, p.b, store);
          });
    }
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
  return report();
}
