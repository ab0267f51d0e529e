// Arithmetic in which each operation is rounded separately. Left alone, a compiler may fuse a
// product with a sum in one kernel and not in another, so that the two disagree on the same value.
// Contraction is therefore off, and code that wants a fused multiply-add calls `fma`.
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||     \
    __FINITE_MATH_ONLY__
#error "ssmc's kernels need IEEE arithmetic: compile them without -ffast-math and its parts"
#endif

#ifdef __clang__
#pragma clang fp contract(off) reassociate(off)
#else
#pragma GCC optimize("fp-contract=off")
#endif

#define SSMC_INLINE inline __attribute__((always_inline))

namespace ssmc {

template <class A, class B>
SSMC_INLINE auto add(A a, B b) {
  return a + b;
}

template <class A, class B>
SSMC_INLINE auto sub(A a, B b) {
  return a - b;
}

template <class A, class B>
SSMC_INLINE auto mul(A a, B b) {
  return a * b;
}

namespace cpu {

#if defined(__FMA__) || defined(__AVX512F__) || defined(__ARM_FEATURE_FMA)
constexpr bool has_fma = true;
#else
constexpr bool has_fma = false;
#endif

SSMC_INLINE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SSMC_INLINE double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }

template <class V>
SSMC_INLINE V fused(V a, V b, V c) {
#if __has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#else
#ifdef __x86_64__
  constexpr bool single = sizeof(a[0]) == 4;
  constexpr int current_rounding = 4;
  if constexpr (sizeof(V) == 64 && single)
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, current_rounding);
  else if constexpr (sizeof(V) == 64)
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, current_rounding);
  else if constexpr (sizeof(V) == 32 && single)
    return __builtin_ia32_vfmaddps256(a, b, c);
  else if constexpr (sizeof(V) == 32)
    return __builtin_ia32_vfmaddpd256(a, b, c);
  else if constexpr (sizeof(V) == 16 && single)
    return __builtin_ia32_vfmaddps(a, b, c);
  else if constexpr (sizeof(V) == 16)
    return __builtin_ia32_vfmaddpd(a, b, c);
#elif __has_builtin(__builtin_aarch64_fmav4sf)
  // GCC does not reliably join the lanes below into a vector again.
  if constexpr (sizeof(V) == 16 && sizeof(a[0]) == 4)
    return __builtin_aarch64_fmav4sf(a, b, c);
  else if constexpr (sizeof(V) == 16)
    return __builtin_aarch64_fmav2df(a, b, c);
#endif
  _Pragma("GCC unroll 16") for (unsigned lane = 0; lane < sizeof(V) / sizeof(a[0]); ++lane)
      c[lane] = fused(a[lane], b[lane], c[lane]);
  return c;
#endif
}

} // namespace cpu

/// a * b + c, for any mix of scalars and vectors. It rounds once where the processor can, and
/// otherwise twice.
template <class A, class B, class C>
SSMC_INLINE auto fma(A a, B b, C c) {
  using Result = decltype(a * b + c);
  if constexpr (cpu::has_fma) // Subtracting zero broadcasts a scalar, and keeps the sign of a zero.
    return cpu::fused(a - Result{}, b - Result{}, c - Result{});
  else
    return a * b + c;
}

} // namespace ssmc
