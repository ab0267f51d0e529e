// Complex numbers whose parts are scalars or vectors. <complex> is avoided for its compile time.
#pragma once

#include "support/cpu/stage.h"

namespace ssmc::cpu {

template <class V>
struct Complex {
  V re, im;
};

template <class V>
SSMC_INLINE Complex<V> operator+(Complex<V> a, Complex<V> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class V>
SSMC_INLINE Complex<V> operator-(Complex<V> a, Complex<V> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class V, class W>
SSMC_INLINE Complex<V> operator*(Complex<V> a, Complex<W> b) {
  return {fma(-a.im, b.im, a.re * b.re), fma(a.im, b.re, a.re * b.im)};
}

/// sum + a * b
template <class V, class W>
SSMC_INLINE Complex<V> plus_product(Complex<V> sum, Complex<V> a, Complex<W> b) {
  return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
}

template <class V, class W>
SSMC_INLINE Complex<V> times_conjugate(Complex<V> a, Complex<W> b) {
  return {fma(a.im, b.im, a.re * b.re), fma(-a.re, b.im, a.im * b.re)};
}

template <class V, class W>
SSMC_INLINE Complex<V> scaled(Complex<V> a, W factor) {
  return {a.re * factor, a.im * factor};
}

/// sum + a * factor
template <class V, class W>
SSMC_INLINE Complex<V> plus_scaled(Complex<V> sum, Complex<V> a, W factor) {
  return {fma(a.re, factor, sum.re), fma(a.im, factor, sum.im)};
}

template <class V>
SSMC_INLINE Complex<V> conjugate(Complex<V> a) {
  return {a.re, -a.im};
}

template <class V>
SSMC_INLINE Complex<V> times_i(Complex<V> a) {
  return {-a.im, a.re};
}

/// exp(2 pi i numerator / denominator), for a numerator of at least zero. Whole quarter turns are
/// taken out as integers, so they are exact and the angle that is left is small.
template <class T>
[[gnu::noinline]] Complex<T> unit_root(Index numerator, Index denominator) {
  constexpr double quarter_turn = 1.57079632679489661923;
  const Index quarters = (4 * numerator + denominator / 2) / denominator;
  const double angle =
      quarter_turn * double(4 * numerator - quarters * denominator) / double(denominator);
  Complex<T> root{T(cos(angle)), T(sin(angle))};
  for (Index turn = 0; turn < quarters % 4; ++turn)
    root = times_i(root);
  return root;
}

} // namespace ssmc::cpu
