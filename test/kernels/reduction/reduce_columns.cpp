#include "reduction.h"

#include SSMC_HEADER(reduction, reduce_columns)

namespace ssmc::test {
namespace {

template <class T, Combine How>
void check(Extents e, bool special) {
  describe("reduce_columns", {sizeof(T), Index(How), e.c0, e.c1, e.c2, special});
  const Tensor<T> x(e, 2, 2);
  fill_for_reduction<How>(x, special);
  check_stores<T, 2, 2>({e.c0, 1, e.c2}, reduce(How, x.values(), e.c1, e.c2),
                        reduction_tolerance<How, T>, [&](const Launch &launch, auto finish) {
                          return target::reduce_columns<T>(launch, e, finish,
                                                           Load<T, 2, 2, How>{x});
                        });
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Extents e : {Extents{1, 1, 1},
                          {1, 1, 700},
                          {1, 333, 128},
                          {2, 45, 1031},
                          {40, 33, 21},
                          {1, 3, 20011},
                          {1, 30011, 1}}) {
    for (const bool special : {false, true}) {
      check<float, Combine::Sum>(e, special);
      check<float, Combine::Min>(e, special);
      check<double, Combine::Max>(e, special);
    }
    check<int64_t, Combine::Min>(e, false);
    check<int64_t, Combine::Sum>(e, false);
  }
  if (on_cpu)
    check<float, Combine::Sum>({1, 1 << 20, 3}, false);
  return report();
}
