// The transform behind long_conv: `Channels` real rows of N samples, one in each lane. N is a power
// of two from 2^6 to 2^Log2Most, chosen at run time.
//
// A real polynomial modulo x^N + 1 is fixed by its remainder modulo x^M - i, with M = N / 2, whose
// coefficients are a[j] + i a[j + M]. So one row packs into M complex points, a product of spectra
// is a plain complex product, and there is no pass to untangle mirrored bins. The convolution that
// results wraps around with a minus sign. That is harmless, since no stored output wraps at all.
//
// Node n of a binary tree splits a remainder modulo x^2m - w^2, with w = roots[n], into those
// modulo x^m - w (node 2n) and x^m + w (node 2n + 1): low + w high and low - w high. A node has one
// twiddle, the leaves are the spectrum in an order that nothing needs to know, and the walk is
// depth first, so a subtree goes down, is multiplied and comes back up while it is in cache.
#pragma once

#include "support/cpu/complex.h"
#include "support/cpu/vector.h"

namespace ssmc::cpu::conv {

/// What a walk does. `data` holds samples, except for Invert, where it holds a spectrum.
enum class Walk {
  Spectrum,   ///< data = transform(data) / M
  Convolve,   ///< data = inverse(transform(data) * other)
  Correlate,  ///< data = inverse(transform(data) * conj(other))
  Accumulate, ///< sum += transform(data) * conj(other)
  Invert,     ///< data = inverse(data)
};

constexpr int log2_least_size = 6;

template <class T, int Log2Most, int Channels>
class Transform {
public:
  static constexpr int width = Channels < lanes<T> ? Channels : lanes<T>;
  /// A buffer is [point][real, imaginary][channel].
  static constexpr Index point_values = 2 * Channels;

  int levels;
  Index points = Index(1) << levels, buffer_values = points * point_values;

  /// Where the channels of a sample are in a buffer.
  SSMC_INLINE Index place(Index sample) const {
    return (sample & (points - 1)) * point_values + (sample >> levels) * Channels;
  }

  /// Builds the twiddles on first use. Those of a smaller size are the first of a larger one's.
  explicit Transform(int log2_size) : levels(log2_size - 1) {
    static const Roots table;
    roots = table.values;
  }

  /// With `half_in` the samples from M on are taken as zero and not read. With `half_out` they are
  /// not computed.
  template <Walk Kind>
  void walk(T *data, const T *other, T *sum, bool half_in, bool half_out) const {
    if constexpr (Kind != Walk::Invert)
      half_in ? down<most_layers, true>(data, levels, 1, 1)
              : down<most_layers, false>(data, levels, 1, 1);
    below<Kind>({data, other, sum}, levels, 0, 1, 1);
    if constexpr (returns(Kind))
      half_out ? up<most_layers, true>(data, levels, 1, 1)
               : up<most_layers, false>(data, levels, 1, 1);
  }

private:
  using V = Vector<T, width>;
  using Point = Complex<V>;

  struct Roots {
    Complex<T> values[Index(1) << (Log2Most - 1)];

    /// The angle of roots[2^d + j] is (1 + 4 reverse(j)) / 2^(d + 3) turns, j having d bits.
    Roots() : values{} {
      for (int d = 0; d < Log2Most - 1; ++d)
        for (Index j = 0; j < Index(1) << d; ++j) {
          Index reversed = 0;
          for (int bit = 0; bit < d; ++bit)
            reversed = 2 * reversed + (j >> bit & 1);
          values[(Index(1) << d) + j] = unit_root<T>(1 + 4 * reversed, Index(8) << d);
        }
    }
  };

  struct Buffers {
    T *data;
    const T *other;
    T *sum;
  };

  static constexpr bool returns(Walk kind) {
    return kind != Walk::Spectrum && kind != Walk::Accumulate;
  }

  static constexpr int most_layers = vector_registers == 32 ? 3 : 2;

  /// How many levels of the tree one pass does in registers, when `level` levels remain.
  static constexpr int layers(int level) {
    const int most = level == 4 ? 2 : most_layers;
    return level < most ? level : most;
  }

  static SSMC_INLINE Point get(const T *p) {
    return {load<T, width>(p), load<T, width>(p + Channels)};
  }

  static SSMC_INLINE void put(T *p, Point x) {
    store(p, x.re);
    store(p + Channels, x.im);
  }

  /// The twiddles of a node and its descendants, as a heap. An odd node's is i times its sibling's,
  /// which saves registers.
  template <int Layers>
  struct Twiddles {
    Complex<T> values[1 << (Layers - 1)];

    SSMC_INLINE Twiddles(const Complex<T> *roots, Index node) {
      values[0] = roots[node];
      SSMC_UNROLL
      for (int n = 1; n < 1 << (Layers - 1); ++n) {
        const int depth = 32 - __builtin_clz(n);
        values[n] = roots[((node - 1) << depth) + 2 * n];
      }
    }
  };

  /// Splits the `Count` points of heap node `Node` down to its leaves. With `Real`, they are real.
  template <int Count, int Node, bool Real, class W>
  static SSMC_INLINE void split(Point *x, const W &twiddles) {
    const Complex<T> w = twiddles.values[Node / 2];
    SSMC_UNROLL
    for (int j = 0; j < Count / 2; ++j) {
      const Point low = x[j], high = x[j + Count / 2];
      Point first;
      if constexpr (Real)
        first = {fma(high.re, w.re, low.re), high.re * w.im};
      else if constexpr (Node > 1 && Node % 2 == 1)
        first = {fma(-high.im, w.re, fma(-high.re, w.im, low.re)),
                 fma(-high.im, w.im, fma(high.re, w.re, low.im))};
      else
        first = plus_product(low, high, w);
      x[j] = first;
      // 2 low - first is one multiply-add, where low - w high would be two.
      x[j + Count / 2] = {fma(T(2), low.re, -first.re),
                          Real ? -first.im : fma(T(2), low.im, -first.im)};
    }
    if constexpr (Count > 2) {
      split<Count / 2, 2 * Node, false>(x, twiddles);
      split<Count / 2, 2 * Node + 1, false>(x + Count / 2, twiddles);
    }
  }

  /// `Count` times the inverse of split.
  template <int Count, int Node, class W>
  static SSMC_INLINE void join(Point *x, const W &twiddles) {
    if constexpr (Count > 2) {
      join<Count / 2, 2 * Node>(x, twiddles);
      join<Count / 2, 2 * Node + 1>(x + Count / 2, twiddles);
    }
    SSMC_UNROLL
    for (int j = 0; j < Count / 2; ++j) {
      const Point first = x[j], second = x[j + Count / 2];
      x[j] = first + second;
      const Point difference = Node > 1 && Node % 2 == 1
                                   ? Point{first.im - second.im, second.re - first.re}
                                   : first - second;
      x[j + Count / 2] = times_conjugate(difference, twiddles.values[Node / 2]);
    }
  }

  /// Calls butterfly(offset, twiddles) for each set of points that a pass over `nodes` nodes of
  /// 2^level points combines. The points of a set are `span(level, Layers)` values apart.
  template <int Layers, class Butterfly>
  SSMC_INLINE void pass(int level, Index node, Index nodes, Butterfly butterfly) const {
    const size_t sets = span(level, Layers) / (2 * width);
    for (Index n = 0; n < nodes; ++n) {
      const Twiddles<Layers> twiddles(roots, node + n);
#pragma GCC unroll 1
      for (size_t i = 0; i < sets; ++i) {
        constexpr size_t across = Channels / width;
        butterfly((n << level) * point_values + i / across * point_values + i % across * width,
                  twiddles);
      }
    }
  }

  static constexpr Index span(int level, int layers) { return point_values << (level - layers); }

  template <int Layers, bool Real>
  [[gnu::noinline]] void down(T *data, int level, Index node, Index nodes) const {
    const Index apart = span(level, Layers);
    pass<Layers>(level, node, nodes,
                 [&](Index at, const auto &twiddles) __attribute__((always_inline)) {
                   Point x[1 << Layers];
                   SSMC_UNROLL
                   for (int j = 0; j < 1 << Layers; ++j)
                     x[j] = get(data + at + j * apart);
                   split<1 << Layers, 1, Real>(x, twiddles);
                   SSMC_UNROLL
                   for (int j = 0; j < 1 << Layers; ++j)
                     put(data + at + j * apart, x[j]);
                 });
  }

  template <int Layers, bool Real>
  [[gnu::noinline]] void up(T *data, int level, Index node, Index nodes) const {
    const Index apart = span(level, Layers);
    pass<Layers>(
        level, node, nodes, [&](Index at, const auto &twiddles) __attribute__((always_inline)) {
          Point x[1 << Layers];
          SSMC_UNROLL
          for (int j = 0; j < 1 << Layers; ++j)
            x[j] = get(data + at + j * apart);
          join<1 << Layers, 1>(x, twiddles);
          SSMC_UNROLL
          for (int j = 0; j < 1 << Layers; ++j)
            Real ? store(data + at + j * apart, x[j].re) : put(data + at + j * apart, x[j]);
        });
  }

  /// The last pass down, the work on the spectrum and the first pass up, all in registers.
  template <Walk Kind, int Layers>
  [[gnu::noinline]] void leaves(Buffers b, Index first, Index node, Index nodes) const {
    const T scale = T(1) / T(points);
    pass<Layers>(
        Layers, node, nodes, [&](Index at, const auto &twiddles) __attribute__((always_inline)) {
          Point x[1 << Layers];
          SSMC_UNROLL
          for (int j = 0; j < 1 << Layers; ++j)
            x[j] = get(b.data + first + at + j * point_values);
          if constexpr (Kind != Walk::Invert)
            split<1 << Layers, 1, false>(x, twiddles);
          SSMC_UNROLL
          for (int j = 0; j < 1 << Layers; ++j) {
            const Index bin = first + at + j * point_values;
            if constexpr (Kind == Walk::Spectrum)
              x[j] = scaled(x[j], scale);
            else if constexpr (Kind == Walk::Convolve)
              x[j] = x[j] * get(b.other + bin);
            else if constexpr (Kind == Walk::Correlate)
              x[j] = times_conjugate(x[j], get(b.other + bin));
            else if constexpr (Kind == Walk::Accumulate)
              x[j] = plus_product(get(b.sum + bin), x[j], conjugate(get(b.other + bin)));
          }
          if constexpr (returns(Kind))
            join<1 << Layers, 1>(x, twiddles);
          SSMC_UNROLL
          for (int j = 0; j < 1 << Layers; ++j)
            put((Kind == Walk::Accumulate ? b.sum : b.data) + first + at + j * point_values, x[j]);
        });
  }

  /// Walks the children of `nodes` nodes that start at value `first`: all together if they fit in
  /// L1, and otherwise one at a time.
  template <Walk Kind>
  [[gnu::noinline]] void below(const Buffers &b, int parent, Index first, Index node,
                               Index nodes) const {
    const int level = parent - layers(parent);
    const bool fits = (point_values << parent) * sizeof(T) <= 32 << 10;
    const bool is_widest = layers(level) == most_layers;
    const Index children = nodes << layers(parent), together = fits ? children : 1;
#pragma GCC unroll 1
    for (Index i = 0; i < children; i += together) {
      const Index child = (node << layers(parent)) + i, at = first + i * (point_values << level);
      if (level == layers(level)) {
        is_widest ? leaves<Kind, most_layers>(b, at, child, together)
                  : leaves<Kind, most_layers - 1>(b, at, child, together);
        continue;
      }
      if constexpr (Kind != Walk::Invert)
        is_widest ? down<most_layers, false>(b.data + at, level, child, together)
                  : down<2, false>(b.data + at, level, child, together);
      below<Kind>(b, level, at, child, together);
      if constexpr (returns(Kind))
        is_widest ? up<most_layers, false>(b.data + at, level, child, together)
                  : up<2, false>(b.data + at, level, child, together);
    }
  }

  const Complex<T> *roots;
};

} // namespace ssmc::cpu::conv
