#include "harness.h"

#include SSMC_HEADER(gemm)

using namespace ssmc;
using namespace ssmc::test;

namespace {

template <class In>
double element(const Matrix<const In> &m, Index batch, Index outer, Index group, Index row,
               Index column) {
  return widen(m.data[batch * m.batch + outer * m.outer + group * m.group + row * m.row +
                      column * m.column]);
}

template <class In>
Doubles product(GemmShape s, int groups, const Matrix<const In> &a, const Matrix<const In> &b) {
  Doubles sums;
  for (int g = 0; g < groups; ++g)
    for (Index batch = 0; batch < s.batch; ++batch)
      for (Index m = 0; m < s.m; ++m)
        for (Index n = 0; n < s.n; ++n) {
          double sum = 0;
          for (Index o = 0; o < s.outer; ++o)
            for (Index k = 0; k < s.k; ++k)
              sum += element(a, batch, o, 0, m, k) * element(b, batch, o, g, k, n);
          sums.push_back(sum);
        }
  return sums;
}

/// The bits of `layout`: a is transposed, b is transposed, and b is shared by the batch while a's
/// batches go backwards.
template <class T, class In, int Groups, int Inner>
void check(GemmShape s, int layout) {
  describe("gemm", {sizeof(T), sizeof(In), Groups, Inner, s.batch, s.m, s.n, s.k, s.outer, layout});
  const Tensor<In> left({s.outer * s.batch, s.m, s.k}, layout & 1 ? 1 : 2);
  const Tensor<In> right({s.outer * s.batch, s.k, s.n}, layout & 2 ? 1 : 2, Groups);
  left.randomise();
  right.randomise();
  const View<In> x = left, y = right;
  Matrix<const In> a{x.data, x.s0, s.batch * x.s0, 0, x.s1, x.s2};
  Matrix<const In> b{y.data, y.s0, s.batch * y.s0, y.plane, y.s1, y.s2};
  if (layout & 4) {
    b.batch = 0;
    a.data += (s.batch - 1) * a.batch;
    a.batch = -a.batch;
  }
  // A lone result may be small by cancellation, which inflates its relative error.
  const double slack = s.m * s.n < 16 ? 10 : 1;
  check_stores<T, Inner, Groups>({s.batch, s.m, s.n}, product(s, Groups, a, b),
                                 slack * tolerance<T>(1e-6, 1e-14),
                                 [&](const Launch &launch, auto store) {
                                   return target::gemm<T, Groups, false>(launch, s, a, b, store);
                                 });
}

template <class T, class In, int Groups, int Inner>
void check_shapes() {
  const GemmShape shapes[] = {{1, 1, 1, 1, 1},    {1, 1, 10, 128, 1}, {1, 64, 64, 64, 1},
                              {3, 29, 37, 19, 1}, {2, 21, 50, 7, 5},  {1, 70, 1, 33, 1},
                              {2, 17, 18, 1, 3},  {1, 19, 35, 401, 3}};
  for (const GemmShape s : shapes)
    for (int layout = 0; layout < (s.batch > 1 ? 8 : 4); ++layout)
      check<T, In, Groups, Inner>(s, layout);
  if (!on_cpu)
    return;
  // Several blocks of columns, of rows, and of the sum.
  check<T, In, Groups, Inner>({2, 45, 301, 40, 1}, 6);
  check<T, In, Groups, Inner>({2, 301, 45, 40, 1}, 5);
  check<T, In, Groups, Inner>({1, 3, 530, 500, 1}, 2);
  if (Groups == 3)
    check<T, In, Groups, Inner>({1, 530, 130, 390, 1}, 2);
}

} // namespace

int main() {
  check_shapes<float, float, 1, 2>();
  check_shapes<float, float, 3, 2>();
  check_shapes<float, float, 2, 1>();
  check_shapes<float, BFloat, 2, 2>();
  check_shapes<float, Half, 1, 1>();
  check_shapes<double, double, 2, 2>();
  if (on_cpu)
    check<float, float, 1, 2>({1, 13, 20, 4096, 64}, 1);
  return report();
}
