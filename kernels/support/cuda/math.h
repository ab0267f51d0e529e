// The functions that a stage may call, from CUDA's accurate library rather than its intrinsics.
#pragma once

#include "support/cuda/arithmetic.h"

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
SSMC_LIBRARY_FUNCTIONS(SSMC_UNARY, SSMC_BINARY)
SSMC_UNARY(log)
SSMC_UNARY(log10)
SSMC_UNARY(log1p)
SSMC_UNARY(tanh)
SSMC_UNARY(erf)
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

} // namespace ssmc
