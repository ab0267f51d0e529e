#include "../product.h"

#include "product/cuda/matmul.h"

#include <algorithm>

namespace ssmc::test {
namespace {

enum class Bias { None, AlongM, AlongN };

/// The launch condition of the products that are checked, if they have one.
const bool *gate = nullptr;

template <class T, bool Tf32, class In, class Out>
void check(GemmShape s, int layout, int inner, double bound, Bias kind = Bias::None) {
  describe("matmul", {sizeof(In), sizeof(Out), Tf32, s.batch, s.m, s.n, s.k, layout, inner,
                      Index(kind), gate != nullptr});
  const Product<In> p(s, 1, layout);
  // With terms of one sign nothing cancels, so a bound on each term's error holds for the sum.
  p.left.randomise(1, 1);
  p.right.randomise(1, 1);
  const Tensor<Out> result({s.batch, s.m, s.n}, inner), bias({1, 1, std::max(s.m, s.n)});
  bias.randomise(double(s.k), double(s.k));
  const View<Out> view = result;
  const Matrix<Out> c{view.data, view.s0, 0, 0, view.s1, view.s2};
  const Matrix<const Out> terms{bias.on_device(),    0, 0, 0, kind == Bias::AlongM,
                                kind == Bias::AlongN};
  run({1, 1}, [&](const Launch &launch) {
    return kind == Bias::None ? cuda::matmul<T, Tf32>(launch.only_if(gate), s, p.a, p.b, c)
                              : cuda::matmul<T, Tf32>(launch.only_if(gate), s, p.a, p.b, c, terms);
  });
  Doubles want = p.direct();
  for (Index i = 0; kind != Bias::None && i < result.size; ++i)
    want[i] += bias(0, 0, kind == Bias::AlongM ? i / s.n % s.m : i % s.n);
  expect_close(result.values(), want, bound);
}

/// A launch whose condition is false writes nothing.
void check_closed_gate() {
  describe("matmul behind a closed gate");
  const GemmShape s{1, 9, 10, 11, 1};
  const Product<float> p(s, 1, 0);
  const Tensor<float> result({1, s.m, s.n});
  const Tensor<bool> closed({1, 1, 1});
  *closed.data() = false;
  result.randomise();
  const Doubles before = result.values();
  run({1, 1}, [&](const Launch &launch) {
    return cuda::matmul<float, false>(launch.only_if(closed.on_device()), s, p.a, p.b,
                                      Matrix<float>{result.on_device(), 0, 0, 0, s.n, 1});
  });
  expect_close(result.values(), before, 0);
}

template <class T, bool Tf32, class In, class Out>
void check_shapes(double bound, int layouts = 16) {
  const GemmShape shapes[] = {{20, 1, 1, 1, 1},   {2, 1, 10, 128, 1}, {1, 64, 64, 64, 1},
                              {3, 29, 37, 19, 1}, {2, 70, 1, 33, 1},  {2, 17, 18, 1, 1}};
  for (const GemmShape s : shapes)
    for (int layout = 0; layout < layouts; ++layout)
      for (const int inner : {1, 2}) {
        check<T, Tf32, In, Out>(s, layout, inner, bound);
        if (layout < 2)
          check<T, Tf32, In, Out>(s, layout, inner, bound, layout ? Bias::AlongM : Bias::AlongN);
      }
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

  check_closed_gate();
  const Tensor<bool> open({1, 1, 1});
  *open.data() = true;
  gate = open.on_device();
  check_shapes<float, false, float, float>(1e-6);
  check_shapes<double, false, double, double>(1e-14, 2);
  check<float, false, Half, Half>({2, 70, 131, 1000, 1}, 1, 2, 0x1p-11, Bias::AlongN);
  gate = nullptr;
#ifndef __NVCC__
  // Only the emulator's cuBLASLt can be told to have no algorithm.
  for (bool *has : {&emulator::device().has_epilogues, &emulator::device().has_products}) {
    *has = false;
    check_shapes<float, false, BFloat, BFloat>(0x1p-8, 2);
  }
#endif
  return report();
}
