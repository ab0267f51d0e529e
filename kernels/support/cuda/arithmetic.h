// A stage's arithmetic. nvcc fuses `*` with `+` in one kernel and not in another, which would give
// a value that both compute two values. It never fuses these intrinsics, whatever its flags. The
// templates, whose results are computed once, keep the operators and so their fused multiply-adds.
#pragma once

#include "common/random.h"
#include "support/cuda/hardware.h"

namespace ssmc {

#define SSMC_ROUNDED(name, symbol)                                                                 \
  template <class A, class B>                                                                      \
  SSMC_INLINE auto name(A a, B b) {                                                                \
    return a symbol b;                                                                             \
  }                                                                                                \
  SSMC_INLINE float name(float a, float b) { return __f##name##_rn(a, b); }                        \
  SSMC_INLINE double name(double a, double b) { return __d##name##_rn(a, b); }

SSMC_ROUNDED(add, +)
SSMC_ROUNDED(sub, -)
SSMC_ROUNDED(mul, *)

#undef SSMC_ROUNDED

SSMC_ANYWHERE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
SSMC_ANYWHERE double fma(double a, double b, double c) { return ::fma(a, b, c); }

namespace cuda {

/// `x`, such that a product that gave it is rounded before any later sum. The library's functions
/// begin and end with plain operators.
template <class T>
SSMC_INLINE T settled(T x) {
  return add(x, T(-0.0));
}

} // namespace cuda
} // namespace ssmc
