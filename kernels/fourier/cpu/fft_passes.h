// A forward complex transform of any size with small prime factors, by Stockham's algorithm.
//
// A pass of radix r computes y[p][k][q] = w^(p k) sum over j of x[j][p][q] u^(j k), where u and w
// are the roots of unity of order r and r * count(p). The rows of a batch are the fastest part of
// q, so the loop over q is contiguous, has constant twiddles and vectorises. With only one row, it
// is too short for that in the first two passes.
#pragma once

#include "support/cpu/complex.h"
#include "support/cpu/parallel.h"
#include "support/cpu/vector.h"

namespace ssmc::cpu::fourier {

/// Above this a prime factor is cheaper by Bluestein's convolution.
constexpr int largest_radix = 61;

/// Complex values as two arrays.
template <class T>
struct Planes {
  T *re, *im;

  SSMC_INLINE Complex<T> operator[](Index i) const { return {re[i], im[i]}; }
  SSMC_INLINE void set(Index i, Complex<T> x) const {
    re[i] = x.re;
    im[i] = x.im;
  }
  SSMC_INLINE Planes operator+(Index i) const { return {re + i, im + i}; }
  /// Swapping the parts before and after a forward transform makes it the inverse.
  SSMC_INLINE Planes swapped() const { return {im, re}; }
};

/// The radix of the next pass over `size` points, or 0 if no prime factor is small enough.
inline int next_radix(Index size) {
  if (size % 4 == 0)
    return 4;
  for (int radix = 2; radix <= largest_radix; ++radix)
    if (size % radix == 0)
      return radix;
  return 0;
}

inline bool is_smooth(Index size) {
  while (size > 1 && next_radix(size) != 0)
    size /= next_radix(size);
  return size == 1;
}

/// The transform of `Radix` points in registers. unit[j] is the root of order `Radix` to the j.
template <int Radix, class T>
SSMC_INLINE void butterfly(Complex<T> (&x)[Radix], const Complex<T> (&unit)[Radix]) {
  if constexpr (Radix == 2) {
    const Complex<T> difference = x[0] - x[1];
    x[0] = x[0] + x[1];
    x[1] = difference;
  } else if constexpr (Radix == 4) {
    const Complex<T> a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = times_i(x[1] - x[3]);
    x[0] = a + c;
    x[1] = b - d;
    x[2] = a - c;
    x[3] = b + d;
  } else {
    // Points j and Radix - j share a cosine and have opposite sines.
    const Complex<T> first = x[0];
    Complex<T> sums[Radix / 2 + 1], differences[Radix / 2 + 1];
    SSMC_UNROLL
    for (int j = 1; j <= Radix / 2; ++j) {
      sums[j] = x[j] + x[Radix - j];
      differences[j] = times_i(x[j] - x[Radix - j]);
      x[0] = x[0] + sums[j];
    }
    SSMC_UNROLL
    for (int k = 1; k <= Radix / 2; ++k) {
      Complex<T> even = first, odd{};
      SSMC_UNROLL
      for (int j = 1; j <= Radix / 2; ++j) {
        even = plus_scaled(even, sums[j], unit[j * k % Radix].re);
        odd = plus_scaled(odd, differences[j], unit[j * k % Radix].im);
      }
      x[k] = even + odd;
      x[Radix - k] = even - odd;
    }
  }
}

template <class T>
struct Pass {
  Planes<T> from, to;
  Index count; ///< The extent of p.
  Run run;     ///< The extent of q.
  const Complex<T> *roots;
  Index root_step; ///< w is roots[root_step].

  template <int Radix>
  [[gnu::noinline]] void fixed() const {
    const Pass s = *this;
    Complex<T> unit[Radix], twiddles[Radix];
    SSMC_UNROLL
    for (int j = 0; j < Radix; ++j)
      unit[j] = roots[j * count * root_step];
    for (Index p = 0; p < s.count; ++p) {
      SSMC_UNROLL
      for (int k = 1; k < Radix; ++k)
        twiddles[k] = s.roots[p * k * s.root_step];
      SSMC_EACH (q, s.run) {
        Complex<T> x[Radix];
        SSMC_UNROLL
        for (int j = 0; j < Radix; ++j)
          x[j] = s.from[(j * s.count + p) * s.run.count + q];
        butterfly(x, unit);
        SSMC_UNROLL
        for (int k = 0; k < Radix; ++k)
          s.to.set((p * Radix + k) * s.run.count + q, k == 0 ? x[k] : x[k] * twiddles[k]);
      }
    }
  }

  /// Any radix, in radix^2 products.
  [[gnu::noinline]] void general(int radix) const {
    const Pass s = *this;
    const Index order = radix * count;
    for (Index p = 0; p < s.count; ++p)
      for (int k = 0; k < radix; ++k) {
        const Planes<T> y = s.to + (p * radix + k) * s.run.count;
        clear(y.re, s.run.count);
        clear(y.im, s.run.count);
        for (Index j = 0, power = p * k; j < radix; ++j, power += k * s.count) {
          power -= power >= order ? order : 0;
          const Planes<T> x = s.from + (j * s.count + p) * s.run.count;
          const Complex<T> w = s.roots[power * s.root_step];
          SSMC_EACH (q, s.run)
            y.set(q, plus_product(y[q], x[q], w));
        }
      }
  }
};

/// Transforms [size][rows] values of `data`, with roots[j] = exp(-2 pi i j / size). The two buffers
/// trade places at each pass; afterwards `data` names the one with the result.
template <class T>
[[gnu::noinline]] void run_passes(Index size, int rows, const Complex<T> *roots, Planes<T> &data,
                                  Planes<T> &spare) {
  for (Index left = size, done = 1; left > 1;) {
    const int radix = next_radix(left);
    left /= radix;
    const Pass<T> pass{data, spare, left, {int(done * rows)}, roots, done};
    if (radix == 4)
      pass.template fixed<4>();
    else if (radix == 2)
      pass.template fixed<2>();
    else if (radix == 3)
      pass.template fixed<3>();
    else if (radix == 5)
      pass.template fixed<5>();
    else
      pass.general(radix);
    done *= radix;
    spare = pass.from;
    data = pass.to;
  }
}

} // namespace ssmc::cpu::fourier
