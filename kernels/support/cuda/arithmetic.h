// A stage's arithmetic. nvcc may fuse `*` with `+` in one kernel and not in another, so that the
// two disagree on the same value. It never fuses these intrinsics, whatever its flags. Templates
// compute each of their results only once, so they keep the operators and fused multiply-adds.
#pragma once

#include "common/scalars.h"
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

/// Returns `x`, but stops nvcc from fusing a product that computed it with a later sum. CUDA's math
/// functions need this, since they may start by adding to their argument.
template <class T>
SSMC_INLINE T unfused(T x) {
  return add(x, T(-0.0));
}

} // namespace cuda
} // namespace ssmc
