// One term of a Cauchy sum, for both targets. V is T, or a vector of them. The target's stage.h
// comes first, for `fma`.
#pragma once

#include "common/random.h"

namespace ssmc {

/// One running sum of more terms than this would round worse than PyTorch's pairwise sum.
constexpr int cauchy_terms_at_once = 16;

/// A bilinear transform puts points very far out. A squared distance above this, or below its
/// inverse, has to be scaled first.
template <class T>
constexpr T cauchy_large = T(sizeof(T) == 4 ? 0x1p100 : 0x1p900);

/// Adds v[g] (a - ib)^Power to each of the sums, which lie as real and imaginary parts in turn.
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
