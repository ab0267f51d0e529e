// With `covers_smaller`, a template's workspace must suffice for every smaller problem. These are
// the templates that may need more for a smaller one. Nothing runs, so their stages do nothing.
#include "attention/cpu/attention_backward.h"
#include "conv/cpu/direct_conv.h"
#include "conv/cpu/direct_corr.h"
#include "conv/cpu/long_conv.h"
#include "fourier/cpu/fft.h"
#include "index/cpu/segment_sum.h"
#include "loop/cpu/run_steps_by_rows.h"
#include "reduction/cpu/reduce_columns.h"
#include "scan/cpu/matrix_scan.h"
#include "scan/cpu/matrix_scan_backward.h"
#include "search/cpu/search.h"
#include "tiled/cpu/in_tiles.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <random>

namespace ssmc::cpu {
namespace {

template <int Inner, int Inputs, int Outputs>
struct Idle {
  [[maybe_unused]] static constexpr int inner = Inner, inputs = Inputs, outputs = Outputs,
                                        width = 4;
  [[maybe_unused]] static constexpr Combine combine = Combine::Sum;

  template <class Run, class In, class Out>
  void operator()(Run, Index, Index, Index, In, Out) const {}
};
using Source = Idle<2, 0, 1>;
using Sink = Idle<2, 1, 0>;

int failures = 0;

/// Draws pairs of problems within `most`, and measures kernel(launch, extents) on both.
template <size_t Count, class Kernel>
void check(const char *name, const Index (&most)[Count], const Kernel &kernel) {
  std::mt19937_64 generator(Count); // NOLINT(*-random-generator-seed): a test must be repeatable.
  // Each order of magnitude is as likely as another, and the limit itself is common.
  const auto upTo = [&](Index limit) {
    const double share = std::uniform_real_distribution<double>(0, 1.3)(generator);
    return min(limit, Index(std::pow(double(limit + 1), share)));
  };
  const auto measure = [&](const std::array<Index, Count> &extents, Index threads, bool covers) {
    size_t bytes = 0;
    kernel(Launch{.buffers = nullptr,
                  .ints = nullptr,
                  .reals = nullptr,
                  .measure = &bytes,
                  .workspace = nullptr,
                  .stream = nullptr,
                  .threads = int(threads),
                  .covers_smaller = covers},
           extents);
    return bytes;
  };
  for (int trial = 0; trial < 20000; ++trial) {
    std::array<Index, Count> large{}, small{};
    for (size_t i = 0; i < Count; ++i) {
      large[i] = upTo(most[i]);
      small[i] = generator() % 2 ? upTo(large[i]) : large[i] + 1 - upTo(large[i]);
    }
    const Index threads = upTo(12);
    const size_t needed = measure(small, upTo(threads), false),
                 bound = measure(large, threads, true);
    if (needed > bound) {
      std::printf("FAILED %s: %zu bytes, but the bound is %zu, at", name, needed, bound);
      for (size_t i = 0; i < Count; ++i)
        std::printf(" %ld/%ld", long(small[i]), long(large[i]));
      std::printf("\n");
      ++failures;
      return;
    }
  }
}

void check_pointwise_stages() {
  check("reduce_rows", {4000, 100, 100000}, [](const Launch &launch, auto n) {
    reduce_rows<float>(launch, {n[0], n[1], n[2]}, Sink{}, Source{});
  });
  check("reduce_columns", {100, 100000, 5000}, [](const Launch &launch, auto n) {
    reduce_columns<float>(launch, {n[0], n[1], n[2]}, Sink{}, Source{});
  });
  check("segment_sum", {10, 10000, 600, 100000}, [](const Launch &launch, auto n) {
    segment_sum<float>(launch, {n[0], n[1], n[2]}, n[3], Idle<1, 0, 1>{}, Source{}, Sink{});
  });
  check("gemm", {8, 5000, 5000, 20000, 30, 2}, [](const Launch &launch, auto n) {
    const Matrix<const float> a{nullptr, 0, 0, 0, n[5], 3 - n[5]};
    gemm<float, 2, false>(launch, {n[0], n[1], n[2], n[3], n[4]}, a, a, Idle<2, 2, 0>{});
  });
  check("search", {30, 5000, 20000, 10000}, [](const Launch &launch, auto n) {
    search<float, 0>(launch, {n[0], n[1], n[2], n[3]}, Source{}, Source{}, Idle<1, 1, 1>{}, Sink{});
  });
  check("long_conv", {64, 2000}, [](const Launch &launch, auto n) {
    long_conv<float, ConvResult::Output, 6>(launch, {n[0], n[1], 32, 32, 32, 0}, Idle<1, 0, 1>{},
                                            Source{}, Sink{});
  });
  check("long_conv of any length", {8, 100, 4000}, [](const Launch &launch, auto n) {
    long_conv<float, ConvResult::Output, 14>(launch, {n[0], n[1], n[2], n[2], n[2], n[2] - 1},
                                             Idle<1, 0, 1>{}, Source{}, Sink{});
  });
}

/// The lowering fixes a filter's sizes, so only the batch and the lengths can be smaller.
void check_windows(Index groups, Index inputs, Index outputs, Index taps, Index stride,
                   Index dilation) {
  const auto shape = [=](auto n) {
    const auto axis = [=](Index y) { return WindowAxis{y * stride, y, taps, stride, 1, dilation}; };
    return WindowShape{n[0], groups, inputs, outputs, axis(n[1]), axis(n[2])};
  };
  const float *const w = nullptr;
  check("direct_conv", {64, 300, 5000}, [&](const Launch &launch, auto n) {
    direct_conv<float, false, false>(launch, shape(n), w, Source{}, Sink{});
  });
  check("along one axis", {64, 5000}, [&](const Launch &launch, auto n) {
    WindowShape line = shape(std::array<Index, 3>{n[0], 1, n[1]});
    line.rows = {1, 1, 1, 1, 0, 1};
    direct_conv<float, false, false>(launch, line, w, Idle<1, 0, 1>{}, Idle<1, 1, 0>{});
  });
  check("its adjoint", {64, 300, 5000}, [&](const Launch &launch, auto n) {
    direct_conv<float, true, false>(launch, shape(n), w, Source{}, Sink{});
  });
  check("direct_corr", {64, 300, 5000}, [&](const Launch &launch, auto n) {
    direct_corr<float, false>(launch, shape(n), Source{}, Source{}, nullptr);
  });
}

void check_arrays() {
  check("fft", {1000, 1000000}, [](const Launch &launch, auto n) {
    fft<float, FftKind::RealToComplex>(launch, {n[0], n[1]}, 1, nullptr, nullptr);
  });
  const Sequence<const float> in{};
  const Sequence<float> out{};
  check("attention_backward", {16, 8, 5000, 5000, 200}, [&](const Launch &launch, auto n) {
    attention_backward<false, false>(launch, {n[0], 2 * n[1], n[1], n[2], n[3], n[4], n[4]}, 1, in,
                                     in, in, {}, in, in, in, out, out, out, Idle<2, 0, 2>{});
  });
  check("matrix_scan", {16, 16, 5000, 200, 500, 64}, [&](const Launch &launch, auto n) {
    matrix_scan<Decay::Key, true>(launch, {n[0], n[1], n[2], n[3], n[4], n[5]}, in, in, in, in, in,
                                  in, out, out, out);
  });
  check("matrix_scan_backward", {16, 16, 5000, 200, 500, 64}, [&](const Launch &launch, auto n) {
    matrix_scan_backward<Decay::Rates, false>(launch, {n[0], n[1], n[2], n[3], n[4], n[5]}, in, in,
                                              in, in, in, in, in, in, out, out, out, out, out, out);
  });
}

void check_nested_launches() {
  const Matrix<const float> a{nullptr, 0, 0, 0, 1, 1};
  check("in_tiles", {64, 100000, 1024, 64}, [&](const Launch &launch, auto n) {
    in_tiles(launch, {n[0], n[1], n[2], 8 * n[2]}, [&](const tiled::Tile &tile) {
      tiled::diagonal_conv<float, false>(tile, {0, 2, 1}, {n[0], n[2], n[1], n[3]}, Idle<2, 0, 4>{},
                                         Source{}, Sink{});
      tiled::gemm<float, 1, false>(tile, {0, 1, 1}, {n[0], n[1], n[2], n[2], 1}, a, a, Sink{});
    });
  });
  check("run_steps_by_rows", {500, 2000}, [&](const Launch &launch, auto n) {
    run_steps_by_rows(
        launch, {n[0], 8 * n[1], 4 * n[1] * n[1]}, 10, [&](const tiled::Part &part, Index) {
          tiled::gemm<float, 1, false>(part, {1, 1, 1}, {1, n[0], n[1], n[1], 1}, a, a, Sink{});
        });
  });
}

} // namespace
} // namespace ssmc::cpu

int main() {
  ssmc::cpu::check_pointwise_stages();
  ssmc::cpu::check_windows(1, 256, 512, 3, 2, 1);
  ssmc::cpu::check_windows(5, 3, 40, 4, 1, 30);
  ssmc::cpu::check_arrays();
  ssmc::cpu::check_nested_launches();
  return ssmc::cpu::failures > 0;
}
