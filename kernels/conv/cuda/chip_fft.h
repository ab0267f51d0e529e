// The transform of long_conv: N complex points, held 16 to a thread by a team of N / 16 threads.
//
// A real row of 2 N values is a polynomial modulo x^2N + 1, and is determined by its remainder
// modulo x^N - i, whose coefficients are z[n] = row[n] + i row[n + N] (Crandall and Fagin's
// right-angle convolution). So one row fills one complex transform, and products of spectra are
// plain complex products. Packing even and odd samples instead would need bins k and N - k
// together, which lie in different threads.
//
// A level splits each remainder modulo x^n - c into those modulo x^(n/2) -+ w, where w^2 = c:
//   (low, high) -> (low + w high, low - w high).
// A pass does up to four levels in registers, on points `Stride` apart, with eight twiddles: those
// of sibling nodes differ by a factor i. The inverse undoes the levels in reverse, times N, so the
// order of the bins never matters.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/vector.h"

namespace ssmc::cuda {

/// The twiddles of a pass, for one node: 1, 1, 2 and 4 for its four levels.
struct Twiddles {
  Complex<float> at[8];
};

/// exp(i angle) for an angle up to pi / 8, at compile time.
__host__ __device__ constexpr Complex<double> small_rotation(double angle) {
  Complex<double> sum{1, 0};
  for (int term = 14; term > 0; --term)
    sum = {1 - sum.im * angle / term, sum.re * angle / term};
  return sum;
}

/// Node b at level d has w = exp(i pi (1 + 4 reversed(b)) / 2^(d + 2)), whatever N is.
__host__ __device__ constexpr Twiddles twiddles_of(int level, int node) {
  constexpr double pi = 3.14159265358979323846;
  constexpr Complex<double> turn = small_rotation(pi / 8);
  int reversed = 0;
  for (int bit = 0; bit < level; ++bit)
    reversed = reversed * 2 + (node >> bit) % 2;
  Complex<double> w[8] = {};
  w[4] = small_rotation(pi * (1 + 4 * reversed) / (32 << level));
  w[6] = w[4] * turn;
  w[5] = w[6] * turn;
  w[7] = w[5] * turn;
  w[3] = w[6] * w[6];
  w[2] = w[4] * w[4];
  w[1] = w[2] * w[2];
  w[0] = w[1] * w[1];
  Twiddles rounded{};
  for (int i = 0; i < 8; ++i)
    rounded.at[i] = {float(w[i].re), float(w[i].im)};
  return rounded;
}

/// The twiddles of every node at a level, in pairs, laid out so that a warp's loads coalesce.
template <int Level>
struct alignas(16) TwiddleTable {
  float pairs[4][1 << Level][4];
};

template <int Level>
__host__ __device__ constexpr TwiddleTable<Level> make_twiddle_table() {
  TwiddleTable<Level> table{};
  for (int node = 0; node < 1 << Level; ++node) {
    const Twiddles w = twiddles_of(Level, node);
    for (int i = 0; i < 8; ++i) {
      table.pairs[i / 2][node][i % 2 * 2] = w.at[i].re;
      table.pairs[i / 2][node][i % 2 * 2 + 1] = w.at[i].im;
    }
  }
  return table;
}

template <int Level>
static __device__ const TwiddleTable<Level> twiddle_table = make_twiddle_table<Level>();

template <int Log2Points>
struct ChipFft {
  static constexpr int points = 1 << Log2Points, held = 16, team = points / held;
  using Points = Complex<float>[held];

  /// Shared memory has 16 bytes of padding after every 128, for both points and real rows.
  static constexpr int shared_floats = 2 * points / 8 * 9;
  static SSMC_INLINE int padded(int index) { return index + (index >> 5) * 4; }

  float *shared;
  int rank; ///< This thread's index in its team.

  /// A barrier for groups of `Threads` consecutive threads. A team of more than a warp is a block.
  template <int Threads = team>
  static SSMC_INLINE void sync() {
    if constexpr (Threads <= warp_size)
      sync_warp();
    else
      sync_block();
  }

  /// Turns x[r] = z[rank + r team] into the spectrum. It first waits for readers of shared memory.
  template <int Stride = team, int Before = points>
  SSMC_INLINE void forward(Points &x) const {
    const Twiddles w = twiddles<Stride, Before>();
#pragma unroll
    for (int level = 0; level < 4; ++level)
      if ((8 >> level) * Stride < Before)
        butterflies(x, w, level, [](auto &low, auto &high, Complex<float> factor) {
          const Complex<float> sum = low.plus_product(factor, high);
          high = {fmaf(2, low.re, -sum.re), fmaf(2, low.im, -sum.im)};
          low = sum;
        });
    if constexpr (Stride > 1) {
      if constexpr (Stride == team)
        sync();
      put<Stride>(x);
      sync<Stride>();
      get<next<Stride>>(x);
      forward<next<Stride>, Stride>(x);
    }
  }

  /// The inverse transform, times N. It must follow a forward transform's use of shared memory.
  template <int Stride = team, int Before = points>
  SSMC_INLINE void inverse(Points &x) const {
    if constexpr (Stride > 1) {
      inverse<next<Stride>, Stride>(x);
      put<next<Stride>>(x);
      sync<Stride>();
      get<Stride>(x);
    }
    const Twiddles w = twiddles<Stride, Before>();
#pragma unroll
    for (int level = 3; level >= 0; --level)
      if ((8 >> level) * Stride < Before)
        butterflies(x, w, level, [](auto &low, auto &high, Complex<float> factor) {
          const Complex<float> difference = low - high;
          low = low + high;
          high = difference * factor.conjugate();
        });
  }

private:
  /// The next pass's stride. It is a power of 16, which has no bank conflicts, so only the second
  /// pass may have fewer than four levels.
  template <int Stride>
  static constexpr int next = 1 << (ceil_log2(Stride) - 1) / 4 * 4;

  template <int Stride, int Before>
  SSMC_INLINE Twiddles twiddles() const {
    if constexpr (Stride == team) {
      constexpr Twiddles first = twiddles_of(0, 0);
      return first;
    } else {
      constexpr int level = ceil_log2(team / Stride);
      Twiddles w{};
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if (pair < 2 && (4 >> pair) * Stride >= Before)
          continue;
        float x[4];
        load_constants(x, twiddle_table<level>.pairs[pair][unsigned(rank) / Stride]);
        w.at[2 * pair] = {x[0], x[1]};
        w.at[2 * pair + 1] = {x[2], x[3]};
      }
      return w;
    }
  }

  template <class Butterfly>
  static SSMC_INLINE void butterflies(Points &x, const Twiddles &w, int level,
                                      Butterfly butterfly) {
    const int distance = 8 >> level;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int node = i >> (3 - level), low = i + node * distance;
      const Complex<float> even = w.at[((1 << level) + node) / 2];
      butterfly(x[low], x[low + distance], node % 2 ? Complex<float>{-even.im, even.re} : even);
    }
  }

  /// A pass writes back the points that it read, so only the next pass needs a barrier.
  template <int Stride>
  SSMC_INLINE float *point(int r) const {
    const int first = int(unsigned(rank) / Stride * Stride * held + unsigned(rank) % Stride);
    return shared + padded(2 * first) + padded(2 * r * Stride);
  }

  template <int Stride>
  SSMC_INLINE void put(const Points &x) const {
#pragma unroll
    for (int r = 0; r < held; r += Stride == 1 ? 2 : 1) {
      if constexpr (Stride == 1)
        store_as(point<1>(r), Vector<Complex<float>, 2>{x[r], x[r + 1]});
      else
        store_as(point<Stride>(r), x[r]);
    }
  }

  template <int Stride>
  SSMC_INLINE void get(Points &x) const {
#pragma unroll
    for (int r = 0; r < held; r += Stride == 1 ? 2 : 1) {
      if constexpr (Stride == 1) {
        const auto pair = load_as<Vector<Complex<float>, 2>>(point<1>(r));
        x[r] = pair.at[0];
        x[r + 1] = pair.at[1];
      } else {
        x[r] = load_as<Complex<float>>(point<Stride>(r));
      }
    }
  }
};

} // namespace ssmc::cuda
