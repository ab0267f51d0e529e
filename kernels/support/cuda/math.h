// The functions that a stage may call, from CUDA's accurate library rather than its intrinsics.
#pragma once

#include "support/cuda/arithmetic.h"

#include <type_traits>

namespace ssmc {

// SSMC_UNARY and SSMC_BINARY are for functions that may start by adding to their argument.
#define SSMC_PLAIN(name, library)                                                                  \
  SSMC_INLINE float name(float x) { return ::library##f(x); }                                      \
  SSMC_INLINE double name(double x) { return ::library(x); }
#define SSMC_UNARY(name)                                                                           \
  SSMC_INLINE float name(float x) { return ::name##f(cuda::unfused(x)); }                          \
  SSMC_INLINE double name(double x) { return ::name(cuda::unfused(x)); }
#define SSMC_BINARY(name)                                                                          \
  SSMC_INLINE float name(float x, float y) {                                                       \
    return ::name##f(cuda::unfused(x), cuda::unfused(y));                                          \
  }                                                                                                \
  SSMC_INLINE double name(double x, double y) { return ::name(cuda::unfused(x), cuda::unfused(y)); }

SSMC_PLAIN(exp, exp)
SSMC_PLAIN(sqrt, sqrt)
SSMC_PLAIN(rsqrt, rsqrt)
SSMC_PLAIN(floor, floor)
SSMC_PLAIN(ceil, ceil)
SSMC_PLAIN(trunc, trunc)
SSMC_PLAIN(round, rint)
SSMC_PLAIN(abs, fabs)
SSMC_UNARY(expm1)
SSMC_UNARY(log)
SSMC_UNARY(log1p)
SSMC_UNARY(exp2)
SSMC_UNARY(log2)
SSMC_UNARY(log10)
SSMC_UNARY(sin)
SSMC_UNARY(cos)
SSMC_UNARY(tan)
SSMC_UNARY(asin)
SSMC_UNARY(acos)
SSMC_UNARY(atan)
SSMC_UNARY(sinh)
SSMC_UNARY(cosh)
SSMC_UNARY(tanh)
SSMC_UNARY(asinh)
SSMC_UNARY(acosh)
SSMC_UNARY(atanh)
SSMC_UNARY(erf)
SSMC_UNARY(erfc)
SSMC_BINARY(atan2)
SSMC_BINARY(hypot)
SSMC_BINARY(pow)
SSMC_BINARY(fmod)

#undef SSMC_PLAIN
#undef SSMC_UNARY
#undef SSMC_BINARY

// The fast division is accurate to 2 ulp and has no branch, so a run's elements can be pipelined.
SSMC_INLINE float sigmoid(float x) {
  const float small = exp(-abs(x));
  return __fdividef(x < 0 ? small : 1.0F, add(1.0F, small));
}
SSMC_INLINE double sigmoid(double x) {
  const double small = exp(-abs(x));
  return (x < 0 ? small : 1.0) / add(1.0, small);
}

/// The most negative integer is its own absolute value, as in PyTorch.
template <class T>
SSMC_INLINE T abs(T x) {
  if constexpr (std::is_signed_v<T>)
    return x < 0 ? T(0 - uint64_t(x)) : x;
  else
    return x;
}

template <class T>
SSMC_INLINE bool is_nan(T x) {
  return x != x; // NOLINT(misc-redundant-expression)
}

template <class T>
SSMC_INLINE T maximum(T x, T y) {
  return x > y || is_nan(x) ? x : y;
}

template <class T>
SSMC_INLINE T minimum(T x, T y) {
  return x < y || is_nan(x) ? x : y;
}

} // namespace ssmc
