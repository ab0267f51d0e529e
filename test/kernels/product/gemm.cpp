#include "product.h"

#include SSMC_HEADER(product, gemm)
#if __has_include(SSMC_HEADER(product, thin_gemm))
#include SSMC_HEADER(product, thin_gemm)
#define HAS_THIN_GEMM
#endif

namespace ssmc::test {
namespace {

template <class T, class In, int Groups, int Inner>
void check(GemmShape s, int layout) {
  describe("gemm", {sizeof(T), sizeof(In), Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, layout});
  const Product<In> p(s, Groups, layout);
  // A lone result may be small by cancellation, which inflates its relative error.
  const double slack = s.m * s.n < 16 ? 10 : 1;
  check_stores<T, Inner, Groups>({s.batch, s.m, s.n}, p.direct(), slack * tolerance<T>(1e-6, 1e-14),
                                 [&](const Launch &launch, auto store) {
                                   return target::gemm<T, Groups, false>(launch, s, p.a, p.b,
                                                                         store);
                                 });
}

template <class T, class In, int Groups, int Inner>
void check_shapes() {
  const GemmShape shapes[] = {{1, 1, 1, 1, 1},    {1, 1, 10, 128, 1}, {1, 64, 64, 64, 1},
                              {3, 29, 37, 19, 1}, {2, 21, 50, 7, 5},  {1, 70, 1, 33, 1},
                              {2, 17, 18, 1, 3},  {1, 19, 35, 401, 3}};
  for (const GemmShape s : shapes)
    for (int layout = 0; layout < 16; ++layout)
      if (s.batch > 1 || !(layout & OddBatches))
        check<T, In, Groups, Inner>(s, layout);
  // Several blocks of columns, of rows, and of the sum.
  check<T, In, Groups, Inner>({2, 45, 301, 40, 1}, 6);
  check<T, In, Groups, Inner>({2, 301, 45, 40, 1}, 5);
  check<T, In, Groups, Inner>({1, 3, 530, 500, 1}, 2);
  if (Groups == 3)
    check<T, In, Groups, Inner>({1, 530, 130, 390, 1}, 2);
}

#ifdef HAS_THIN_GEMM
/// The shapes are for a stage along n, and are mirrored for one along m.
template <class T, int Groups, int Inner>
void check_thin() {
  const GemmShape shapes[] = {{1, 1, 2, 1, 1},    {3, 7, 3, 130, 2},   {2, 5, 37, 19, 3},
                              {1, 35, 117, 9, 1}, {1, 4, 2100, 40, 1}, {2, 16, 128, 300, 1},
                              {2, 2, 45, 33, 1}};
  for (GemmShape s : shapes)
    for (const int free : {0, int(Inner == 2 ? TransposedA : TransposedB), int(OddBatches)}) {
      const GemmShape own = Inner == 2 ? s : GemmShape{s.batch, s.n, s.m, s.k, s.outer};
      describe("thin_gemm", {sizeof(T), Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, free});
      const Product<T> p(own, Groups, free | (Inner == 2 ? 0 : TransposedA));
      check_stores<T, Inner, Groups>(
          {own.batch, own.m, own.n}, p.direct(), tolerance<T>(1e-6, 1e-14),
          [&](const Launch &launch, auto store) {
            return target::thin_gemm<T, Groups>(launch, own, p.a, p.b, store);
          });
    }
}

/// A small step, whose groups lie side by side. The widths take every tile, and leave a rest.
template <class T, int Groups>
void check_small() {
  const GemmShape shapes[] = {{1, 1, 32, 32, 1}, {1, 1, 77, 37, 1},  {3, 2, 20, 19, 1},
                              {2, 4, 17, 1, 1},  {1, 1, 150, 70, 1}, {1, 1, 56, 16, 1}};
  for (const GemmShape s : shapes)
    for (const int layout : {0, int(TransposedA), int(OddBatches)}) {
      describe("small_gemm", {sizeof(T), Groups, s.batch, s.m, s.n, s.k, layout});
      Product<T> p({s.batch, s.m, Groups * s.n, s.k, 1}, 1, layout);
      const Doubles rows = p.direct();
      Doubles want;
      for (Index g = 0; g < Groups; ++g)
        for (Index i = 0; i < s.batch * s.m * s.n; ++i)
          want.push_back(rows[(i / s.n * Groups + g) * s.n + i % s.n]);
      p.b.group = s.n;
      check_stores<T, 2, Groups>(
          {s.batch, s.m, s.n}, want, tolerance<T>(2e-7, 1e-15),
          [&](const Launch &launch, auto store) {
            expect(
                cpu::product::small::suits(cpu::product::oriented<T, Groups>(s, p.a, p.b, store)),
                "the step is not small");
            return target::thin_gemm<T, Groups>(launch, s, p.a, p.b, store);
          });
    }
}
#endif

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_shapes<float, float, 1, 2>();
  check_shapes<float, float, 3, 2>();
  check_shapes<float, float, 2, 1>();
  check_shapes<float, BFloat, 2, 2>();
  check_shapes<float, Half, 1, 1>();
  check_shapes<double, double, 2, 2>();
  if (on_cpu)
    check<float, float, 1, 2>({1, 13, 20, 4096, 64}, 1);
#ifdef HAS_THIN_GEMM
  check_thin<float, 3, 2>();
  check_thin<float, 2, 1>();
  check_thin<double, 2, 2>();
  check_thin<float, 1, 1>();
  check_small<float, 3>();
  check_small<double, 2>();
#endif
  return report();
}
