// A convolution problem with its direct sums, for any template that takes a ConvShape.
#pragma once

#include "../harness.h"

namespace ssmc::test {

/// The smallest transform that a shape allows.
inline Index least_transform(ConvShape s) {
  Index size = 32;
  for (const Index bound :
       {s.inputs, s.taps, s.offset + s.outputs, s.inputs + s.taps - 1 - s.offset})
    size = bound > size ? bound : size;
  return size;
}

/// Causal, full, centred, valid and late windows, each as large as a transform of size n allows.
inline std::vector<ConvShape> windows(Index n) {
  const Index h = n / 2;
  return {{2, 16, h, h, h, 0},        {3, 19, h - 3, h - 3, h - 3, 0},    {1, 5, 1, 1, 1, 0},
          {1, 1, h + 4, h - 3, n, 0}, {2, 3, h + 1, n - 1, h + 1, h - 1}, {5, 2, n, 7, n - 6, 6},
          {2, 3, n, n - 9, 5, n - 5}};
}

/// Signals run along `Inner` and the filter along `FilterInner`.
template <class T, int Inner, int FilterInner>
struct Convolution {
  ConvShape s;
  Tensor<T> u, k, y;

  explicit Convolution(ConvShape s)
      : s(s), u({s.batch, s.channels, s.inputs}, Inner), k({1, s.channels, s.taps}, FilterInner),
        y({s.batch, s.channels, s.outputs}, Inner) {
    u.randomise();
    k.randomise();
    y.randomise();
  }

  Extents extents(ConvResult result) const {
    return (result == ConvResult::Output ? y : result == ConvResult::Input ? u : k).extents;
  }

  Doubles direct(ConvResult result) const {
    const Extents e = extents(result);
    const Doubles us = u.values(), ks = k.values(), ys = y.values();
    Doubles sums(e.c0 * e.c1 * e.c2);
    for (Index row = 0; row < s.batch * s.channels; ++row)
      for (Index tap = 0; tap < s.taps; ++tap) {
        const Index shift = s.offset - tap, at_k = row % s.channels * s.taps + tap;
        for (Index t = shift < 0 ? -shift : 0; t < s.outputs && t + shift < s.inputs; ++t) {
          const Index at_u = row * s.inputs + t + shift, at_y = row * s.outputs + t;
          if (result == ConvResult::Output)
            sums[at_y] += us[at_u] * ks[at_k];
          else if (result == ConvResult::Input)
            sums[at_u] += ys[at_y] * ks[at_k];
          else
            sums[at_k] += ys[at_y] * us[at_u];
        }
      }
    return sums;
  }

  /// Checks kernel(launch, first, second, store) against `want`.
  template <ConvResult Which, class Kernel>
  void check(const Doubles &want, const Kernel &kernel,
             double bound = tolerance<T>(1e-6, 1e-13)) const {
    check_stores<T, Which == ConvResult::Filter ? FilterInner : Inner>(
        extents(Which), want, bound, [&](const Launch &launch, auto store) {
          const Load<T, Inner> first{Which == ConvResult::Output ? u : y};
          if constexpr (Which == ConvResult::Filter)
            return kernel(launch, first, Load<T, Inner>{u}, store);
          else
            return kernel(launch, first, Load<T, FilterInner>{k}, store);
        });
  }

  /// Checks kernel<Which>(launch, first, second, store) against the direct sums.
  template <ConvResult Which, int Log2Size, class Kernel>
  void check_result(const char *name, const Kernel &kernel,
                    double bound = tolerance<T>(1e-6, 1e-13)) const {
    describe(name, {sizeof(T), Index(Which), Log2Size, Inner, s.batch, s.channels, s.inputs, s.taps,
                    s.outputs, s.offset});
    expect(least_transform(s) <= 1 << Log2Size, "the test's transform is too short");
    const auto run = [&](const Launch &launch, auto... stages) {
      return kernel.template operator()<Which>(launch, stages...);
    };
    check<Which>(direct(Which), run, bound);
  }

  template <int Log2Size, class... Arguments>
  void check_all(const Arguments &...arguments) const {
    check_result<ConvResult::Output, Log2Size>(arguments...);
    check_result<ConvResult::Input, Log2Size>(arguments...);
    check_result<ConvResult::Filter, Log2Size>(arguments...);
  }
};

} // namespace ssmc::test
