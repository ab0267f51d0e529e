// The functions that a stage may call, from CUDA's accurate library rather than its intrinsics.
#pragma once

#include "cuda/hardware.h"

#include <type_traits>

namespace ssmc {

#define SSMC_UNARY(name, library)                                                                  \
  SSMC_INLINE float name(float x) { return ::library##f(x); }                                      \
  SSMC_INLINE double name(double x) { return ::library(x); }
#define SSMC_BINARY(name)                                                                          \
  SSMC_INLINE float name(float x, float y) { return ::name##f(x, y); }                             \
  SSMC_INLINE double name(double x, double y) { return ::name(x, y); }

SSMC_UNARY(exp, exp)
SSMC_UNARY(expm1, expm1)
SSMC_UNARY(log, log)
SSMC_UNARY(log1p, log1p)
SSMC_UNARY(exp2, exp2)
SSMC_UNARY(log2, log2)
SSMC_UNARY(log10, log10)
SSMC_UNARY(sqrt, sqrt)
SSMC_UNARY(rsqrt, rsqrt)
SSMC_UNARY(sin, sin)
SSMC_UNARY(cos, cos)
SSMC_UNARY(tan, tan)
SSMC_UNARY(asin, asin)
SSMC_UNARY(acos, acos)
SSMC_UNARY(atan, atan)
SSMC_UNARY(sinh, sinh)
SSMC_UNARY(cosh, cosh)
SSMC_UNARY(tanh, tanh)
SSMC_UNARY(asinh, asinh)
SSMC_UNARY(acosh, acosh)
SSMC_UNARY(atanh, atanh)
SSMC_UNARY(erf, erf)
SSMC_UNARY(erfc, erfc)
SSMC_UNARY(floor, floor)
SSMC_UNARY(ceil, ceil)
SSMC_UNARY(trunc, trunc)
SSMC_UNARY(round, rint)
SSMC_UNARY(abs, fabs)
SSMC_BINARY(atan2)
SSMC_BINARY(hypot)
SSMC_BINARY(pow)
SSMC_BINARY(fmod)

#undef SSMC_UNARY
#undef SSMC_BINARY

// The fast division is good to 2 ulp, and has no branch to keep a run's elements from overlapping.
SSMC_INLINE float sigmoid(float x) {
  const float small = exp(-abs(x));
  return __fdividef(x < 0 ? small : 1.0F, 1.0F + small);
}
SSMC_INLINE double sigmoid(double x) {
  const double small = exp(-abs(x));
  return (x < 0 ? small : 1.0) / (1.0 + small);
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
