#include "../product.h"

#include "cuda/matmul.h"

namespace ssmc::test {
namespace {

template <class T, bool Tf32, class In, class Out>
void check(GemmShape s, int layout, int inner, double bound) {
  describe("matmul", {sizeof(In), sizeof(Out), Tf32, s.batch, s.m, s.n, s.k, layout, inner});
  const Product<In> p(s, 1, layout);
  // With terms of one sign nothing cancels, so a bound on each term's error holds for the sum.
  p.left.randomise(1, 1);
  p.right.randomise(1, 1);
  const Tensor<Out> result({s.batch, s.m, s.n}, inner);
  const View<Out> c = result;
  run({1, 1}, [&](const Launch &launch) {
    return cuda::matmul<T, Tf32>(launch, s, p.a, p.b, Matrix<Out>{c.data, c.s0, 0, 0, c.s1, c.s2});
  });
  expect_close(result.values(), p.direct(), bound);
}

template <class T, bool Tf32, class In, class Out>
void check_shapes(double bound) {
  const GemmShape shapes[] = {{20, 1, 1, 1, 1},   {2, 1, 10, 128, 1}, {1, 64, 64, 64, 1},
                              {3, 29, 37, 19, 1}, {2, 70, 1, 33, 1},  {2, 17, 18, 1, 1}};
  for (const GemmShape s : shapes)
    for (int layout = 0; layout < 16; ++layout)
      for (const int inner : {1, 2})
        check<T, Tf32, In, Out>(s, layout, inner, bound);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  // A half-precision result, or a TF32 operand, is off by at most half of its last place.
  check_shapes<float, false, float, float>(1e-6);
  check_shapes<float, true, float, float>(0x1p-10);
  check_shapes<float, false, BFloat, BFloat>(0x1p-8);
  check_shapes<float, false, Half, Half>(0x1p-11);
  check_shapes<float, false, BFloat, float>(1e-6);
  check_shapes<double, false, double, double>(1e-14);
  // More matrices than one call may take.
  check<float, false, float, float>({70001, 1, 3, 3, 1}, 0, 2, 1e-6);
  return report();
}
