// The convolutions with short filters: the CPU's direct kernels, or cuDNN.
#include "../harness.h"

#ifdef __CUDACC__
#include "conv/cuda/cudnn_conv.h"
#else
#include "conv/cpu/direct_conv.h"
#include "conv/cpu/direct_corr.h"
#endif

namespace ssmc::test {
namespace {

/// An axis with every window of an input that is padded alike at both ends.
WindowAxis axis(Index x, Index taps, Index stride = 1, Index padding = 0, Index dilation = 1) {
  return {x,       (x + 2 * padding - (taps - 1) * dilation - 1) / stride + 1,
          taps,    stride,
          padding, dilation};
}

/// Random factors, and what each of the three kernels should give. The filter's coordinates are the
/// output, the input and the tap.
template <class In>
struct Factors {
  Factors(const WindowShape &s, int inner, int filter_inner)
      : y({s.batch * s.rows.y, s.columns.y, s.groups * s.outputs}, inner),
        x({s.batch * s.rows.x, s.columns.x, s.groups * s.inputs}, inner),
        w({s.groups * s.outputs, s.inputs, s.rows.taps * s.columns.taps}, filter_inner) {
    for (const Tensor<In> *factor : {&y, &x, &w})
      factor->randomise();
    const Doubles ys = y.values(), xs = x.values(), ws = w.values();
    for (Index at = 0; at < y.size; ++at)
      for (Index tap = 0; tap < w.extents.c2; ++tap) {
        const Index o = at % y.extents.c2, place = at / y.extents.c2, line = place / s.columns.y;
        const auto read = [](const WindowAxis &a, Index p, Index t) {
          return p * a.stride - a.padding + t * a.dilation;
        };
        const Index row = read(s.rows, line % s.rows.y, tap / s.columns.taps),
                    column = read(s.columns, place % s.columns.y, tap % s.columns.taps);
        if (row < 0 || row >= s.rows.x || column < 0 || column >= s.columns.x)
          continue;
        const Index first =
            ((line / s.rows.y * s.rows.x + row) * s.columns.x + column) * x.extents.c2 +
            o / s.outputs * s.inputs;
        for (Index i = 0; i < s.inputs; ++i) {
          const Index weight = (o * s.inputs + i) * w.extents.c2 + tap;
          want_y[at] += xs[first + i] * ws[weight];
          want_x[first + i] += ys[at] * ws[weight];
          want_w[weight] += ys[at] * xs[first + i];
        }
      }
  }

  Tensor<In> y, x, w;
  Doubles want_y = Doubles(y.size), want_x = Doubles(x.size), want_w = Doubles(w.size);
};

#ifdef __CUDACC__
template <class In, bool, int>
void check_kernels(const WindowShape &s) {
  const Factors<In> f(s, 2, 1);
  const Tensor<In> y(f.y.extents), x(f.x.extents), w(f.w.extents, 1);
  const In *const ys = f.y.on_device(), *const xs = f.x.on_device(), *const ws = f.w.on_device();
  if (f.y.size % 2 || f.x.size % 2 || f.w.size % 2) // The harness would not align it.
    return expect(false, "a tensor has an odd size");
  run({1, 1}, [&](const Launch &launch) -> Status {
    SSMC_TRY((cuda::cudnn_conv<ConvResult::Output, false>(launch, s, y.on_device(), xs, ws)));
    SSMC_TRY((cuda::cudnn_conv<ConvResult::Input, false>(launch, s, ys, x.on_device(), ws)));
    return cuda::cudnn_conv<ConvResult::Filter, false>(launch, s, ys, xs, w.on_device());
  });
  const double allowed = is_half<In> ? 4e-3 : tolerance<In>(2e-6, 1e-14);
  expect_close(y.values(), f.want_y, allowed);
  expect_close(x.values(), f.want_x, allowed);
  expect_close(w.values(), f.want_w, allowed);
}
#else
template <class In>
struct Copy : Load<In, 1> {
  [[maybe_unused]] static constexpr bool copies = true;
};

template <class In, bool Depthwise, int Inner>
void check_kernels(const WindowShape &s) {
  using T = std::conditional_t<is_half<In>, float, In>;
  const Factors<In> f(s, Inner, 2);
  const In *const filter = f.w.data();
  const Load<In, Inner> y{f.y}, x{f.x};
  const double allowed = tolerance<T>(2e-6, 1e-14);
  check_stores<T, Inner>(f.y.extents, f.want_y, allowed, [&](const Launch &launch, auto store) {
    return cpu::direct_conv<T, false, Depthwise>(launch, s, filter, x, store);
  });
  if constexpr (Inner == 1 && !Depthwise)
    check_stores<T, Inner>(f.y.extents, f.want_y, allowed, [&](const Launch &launch, auto store) {
      return cpu::direct_conv<T, false, false>(launch, s, filter, Copy<In>{x}, store);
    });
  check_stores<T, Inner>(f.x.extents, f.want_x, allowed, [&](const Launch &launch, auto store) {
    return cpu::direct_conv<T, true, Depthwise>(launch, s, filter, y, store);
  });
  for (const Threads threads : thread_counts()) {
    const Tensor<T> w(f.w.extents);
    run(threads, [&](const Launch &launch) {
      return cpu::direct_corr<T, Depthwise>(launch, s, y, x, w.data());
    });
    expect_close(w.values(), f.want_w, allowed);
  }
}
#endif

template <class In, bool Depthwise, int Inner>
void check(const WindowShape &s) {
  const WindowAxis &r = s.rows, &c = s.columns;
  describe("windows",
           {sizeof(In), Inner, s.batch, s.groups, s.inputs, s.outputs, r.x, r.y, r.taps, r.stride,
            r.padding, r.dilation, c.x, c.y, c.taps, c.stride, c.padding, c.dilation});
  check_kernels<In, Depthwise, Inner>(s);
}

Index up_to(Index most) { return 1 + Index((draw() + 1) / 2 * double(most)); }

/// The CPU's kernels also take any other length of y.
WindowAxis random_axis(Index longest) {
  const Index taps = up_to(5), dilation = up_to(4), padding = up_to(6) - 1;
  WindowAxis made = axis((taps - 1) * dilation + up_to(longest), taps, up_to(4), padding, dilation);
  made.y = on_cpu && draw() > 0 ? up_to(made.y + 5) : made.y;
  return made;
}

template <class In, int Inner>
void check_random_shapes(int count) {
  const WindowAxis one = axis(1, 1);
  const Index unit = on_cpu ? 1 : 2;
  for (int trial = 0; trial < count; ++trial) {
    const bool flat = trial % 2;
    const WindowAxis rows = flat ? one : random_axis(9), columns = random_axis(flat ? 150 : 20);
    const Index groups = draw() > 0 ? 1 : up_to(7), channels = 80 / groups;
    check<In, false, Inner>({up_to(3), groups, unit * up_to(up_to(channels)),
                             unit * up_to(up_to(channels)), rows, columns});
    if (trial % 4 < 2)
      check<In, true, Inner>({up_to(3), unit * up_to(up_to(150)), 1, 1, rows, columns});
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_random_shapes<float, 2>(on_cpu ? 60 : 4);
  check_random_shapes<BFloat, 2>(4);
  check_random_shapes<double, 1>(on_cpu ? 20 : 2);
  if (on_cpu) {
    check_random_shapes<float, 1>(60);
    // A side with too few channels to fill a vector.
    check<float, false, 2>({2, 1, 37, 2, axis(6, 2, 1, 1), axis(30, 3, 2, 1, 2)});
    check<float, false, 1>({2, 1, 1, 50, axis(1, 1), axis(900, 64, 16, 5)});
    // Few channels along one axis: taps that touch and that do not, and every rest of a tile.
    for (const Index dilation : {1, 9, 64, 300})
      for (const Index columns : {1, 21, 31, 64, 511}) {
        const Index padding = columns % 3 == 1 ? dilation : 0;
        check<float, false, 1>(
            {2, 2, 16, 7, axis(1, 1),
             axis(columns + 2 * dilation - 2 * padding, 3, 1, padding, dilation)});
      }
    // One tile, with a filter whose panels each fill L2.
    check<float, false, 2>({1, 1, 900, 70, axis(1, 1), axis(7, 5, 1, 2)});
    // Many tiles and blocks, large sums, and a reach that is longer than a tile.
    check<float, false, 2>({2, 1, 140, 270, axis(9, 3, 1, 1), axis(9, 3, 1, 1)});
    check<float, false, 1>({1, 1, 3, 20, axis(90, 7, 2, 3), axis(700, 7, 2, 3)});
    check<float, false, 1>({2, 1, 5, 6, axis(1, 1), axis(20000, 3, 1, 0, 6000)});
    check<float, false, 2>({1, 1, 2, 9, axis(1, 1), axis(30000, 400, 160, 200)});
  }
  return report();
}
