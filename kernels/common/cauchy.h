// One term of a Cauchy sum, for both targets. V is T, or a vector of T. Include the target's
// stage.h first, since it defines `fma`.
#pragma once

#include "common/random.h"

namespace ssmc {

/// Terms are summed in groups of this size. One long sum would be less accurate than PyTorch's.
constexpr int cauchy_terms_at_once = 16;

/// A distance is rescaled if its square lies outside [1 / cauchy_large, cauchy_large], to avoid
/// overflow and underflow. S4's bilinear transform produces such distances.
template <class T>
constexpr T cauchy_large = T(sizeof(T) == 4 ? 0x1p100 : 0x1p900);

/// Adds v[g] (a - ib)^Power to sum g. Real and imaginary parts alternate in `sums` and in `v`.
template <class T, int Power, int Planes, class V>
SSMC_ANYWHERE void add_cauchy_powers(V (&sums)[Planes], V a, V b, const T *v, Index stride) {
  V c = a, d = b;
  for (int p = 1; p < Power; ++p) {
    const V next = fma(-d, b, c * a);
    d = fma(d, a, c * b);
    c = next;
  }
  SSMC_UNROLL
  for (int k = 0; k < Planes; k += 2) {
    sums[k] = fma(d, v[(k + 1) * stride], fma(c, v[k * stride], sums[k]));
    sums[k + 1] = fma(-d, v[k * stride], fma(c, v[(k + 1) * stride], sums[k + 1]));
  }
}

/// Adds v[g] / (re + i im)^Power, for distances of any size.
template <class T, int Power, int Planes, class V>
SSMC_ANYWHERE void add_cauchy_terms(V (&sums)[Planes], V re, V im, const T *v, Index stride) {
  constexpr T large = cauchy_large<T>, shrink = T(sizeof(T) == 4 ? 0x1p-80 : 0x1p-600);
  const V zero{}, rough = re * re + im * im;
  const V scale = rough > large ? shrink - zero : rough < 1 / large ? 1 / shrink - zero : 1 - zero;
  re *= scale;
  im *= scale;
  const V inverse = scale / (re * re + im * im);
  add_cauchy_powers<T, Power>(sums, re * inverse, im * inverse, v, stride);
}

} // namespace ssmc
