#include "../reduction.h"

#include "reduction/cuda/reduce_both.h"

namespace ssmc::test {
namespace {

/// A softmax along the rows or the columns, and with `Crosses` two sums the other way.
template <bool Rows, bool Crosses>
void check(Extents e) {
  describe("reduce_both", {Rows, Crosses, e.c0, e.c1, e.c2});
  const Softmax softmax(e, Rows ? e.c1 * e.c2 : e.c1, Rows ? 1 : e.c2);
  const Tensor<float> terms({e.c1, e.c0, e.c2}, 2, 2);
  terms.randomise(1, 2);
  const Result<float, 2, 3> finished({e.c0, 1, Rows ? 1 : e.c2}), seen(e);
  const Result<float, 2, 2> sums({e.c1, 1, Rows ? e.c2 : 1});
  run({1, 1}, [&](const Launch &launch) {
    const Load<float, 2, 1, Combine::Max> largest{softmax.x};
    const Exponentials exponentials{softmax.x};
    if constexpr (Crosses)
      return cuda::reduce_both<float, Rows>(launch, e, sums.stage(), Load<float, 2, 2>{terms},
                                            finished.stage(), largest, exponentials, seen.stage());
    else
      return cuda::reduce_columns<float>(launch, e, finished.stage(), largest, exponentials,
                                         seen.stage());
  });
  finished.check(softmax.totals, 2e-7);
  seen.check(softmax.spread, 2e-7);
  if (Crosses)
    sums.check(reduce(Combine::Sum, terms.values(), Rows ? e.c0 : e.c0 * e.c2, Rows ? e.c2 : 1),
               2e-7);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Extents e : {Extents{1, 1, 1},
                          {301, 1, 128},
                          {1, 3, 9001},
                          {50, 7, 93},
                          {1, 130, 517},
                          {2, 600, 21},
                          {2000, 2, 1}}) {
    check<true, true>(e);
    check<false, true>(e);
    check<false, false>(e);
  }
  return report();
}
