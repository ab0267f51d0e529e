// The scalar functions that stages call. Every one can be vectorised inside a loop: the hot float
// functions are inline and have no branches, and the others have vector forms (libm.h).
// The polynomials are minimax fits in relative error.
#pragma once

#include "support/cpu/arithmetic.h"
#include "support/cpu/libm.h"
#include "support/cpu/numbers.h"

#define SSMC_BUILTIN(name, builtin)                                                                \
  SSMC_INLINE double name(double x) { return __builtin_##builtin(x); }                             \
  SSMC_INLINE float name(float x) { return __builtin_##builtin##f(x); }

namespace ssmc {

// The vector form of log10 is not exact at powers of ten.
SSMC_BUILTIN(log10, log10)
SSMC_BUILTIN(sqrt, sqrt)
SSMC_BUILTIN(floor, floor)
SSMC_BUILTIN(ceil, ceil)
SSMC_BUILTIN(trunc, trunc)
SSMC_BUILTIN(round, rint)
SSMC_BUILTIN(abs, fabs)

SSMC_INLINE double fmod(double x, double y) { return __builtin_fmod(x, y); }
SSMC_INLINE float fmod(float x, float y) { return __builtin_fmodf(x, y); }
SSMC_INLINE double rsqrt(double x) { return 1.0 / sqrt(x); }
SSMC_INLINE float rsqrt(float x) { return 1.0F / sqrt(x); }

namespace cpu {

constexpr float log2_e = 1.44269504F;
/// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
/// Adding this rounds a small float to an integer, and leaves that integer in the low bits.
constexpr float rounder = 0x1.8p23F;

/// The polynomial with these coefficients, lowest first, of a float or a vector of them.
template <class X, class... Rest>
SSMC_INLINE auto horner(X x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first;
  else
    return fma(horner(x, rest...), x, first);
}

/// 2^n, for n in [-126, 127]. Only the low nine bits of n are read.
SSMC_INLINE float power_of_two(uint32_t n) { return from_bits((n << 23) + to_bits(1.0F)); }

/// (2^r - 1) / r, for r in [-1/2, 1/2].
template <class X>
SSMC_INLINE X exp2_slope(X r) {
  return horner(r, 0.6931472F, 0.24022649F, 0.055503674F, 0.009618307F, 0.001338739F,
                0.00015383655F);
}

/// 2^(a b) - 1, for a product in [-126, 0], accurate near zero too.
SSMC_INLINE float exp2m1(float a, float b) {
  constexpr float biased = rounder + 127.0F; // The low bits are then a float's exponent.
  const float shifted = fma(a, b, biased);
  const float r = fma(a, b, biased - shifted);
  const float scale = from_bits(to_bits(shifted) << 23);
  return fma(scale * r, exp2_slope(r), scale - 1.0F);
}

/// e^r, for |r| up to half of ln 2.
template <class X>
SSMC_INLINE X exp_near_zero(X r) {
  return horner(r, 1.0F, 1.0F, 0.49999997F, 0.16666546F, 0.04166744F, 0.008366251F, 0.0013870276F);
}

/// e^x = value * 2^(exponent - Bias), for |x| < 200. The bias costs nothing.
struct Exponential {
  float value;
  int32_t exponent;
};

template <int Bias = 0>
SSMC_INLINE Exponential split_exp(float x) {
  const float shifted = fma(x, log2_e, rounder + Bias);
  const float n = shifted - (rounder + Bias);
  const float r = fma(n, -ln2_low, fma(n, -ln2_high, x));
  return {exp_near_zero(r), int32_t(to_bits(shifted) - to_bits(rounder))};
}

/// e^x for x <= 0. Below the subnormals it multiplies by an exact zero, because an underflow costs
/// a hundred cycles and masked logits would hit it all the time.
SSMC_INLINE float exp_of_negative(float x) {
  const bool vanishes = x < -104.0F;
  const auto [value, exponent] = split_exp<127 + 64>(vanishes ? 0.0F : x);
  return value * from_bits(uint32_t(exponent) << 23) * (vanishes ? 0.0F : 0x1p-64F);
}

} // namespace cpu

SSMC_INLINE float exp(float x) {
  const bool vanishes = x < -104.0F;
  const float bounded = x > 89.0F ? 89.0F : x;
  const auto [value, exponent] = cpu::split_exp(vanishes ? 0.0F : bounded);
  // Two factors, since 2^exponent itself may be out of range where the result is not.
  const uint32_t half = exponent >> 1;
  const float scaled = value * cpu::power_of_two(half) * cpu::power_of_two(exponent - half);
  return vanishes ? 0.0F : scaled;
}

SSMC_INLINE float log(float x) {
  const bool subnormal = x < 0x1p-126F;
  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const uint32_t lowest = cpu::to_bits(0.70710678F);
  const uint32_t bits = cpu::to_bits(x * (subnormal ? 0x1p23F : 1.0F)) - lowest;
  const float n = float(int32_t(bits) >> 23) - (subnormal ? 23.0F : 0.0F);
  const float f = cpu::from_bits((bits & 0x7fffffU) + lowest) - 1.0F;
  const float curve = cpu::horner(f, -0.49999988F, 0.33333325F, -0.250016F, 0.20002F, -0.16608763F,
                                  0.14181219F, -0.13244689F, 0.12908499F, -0.07622862F);
  float result = fma(n, cpu::ln2_high, fma(f * f, curve, n * cpu::ln2_low) + f);
  result = x < __builtin_inff() ? result : x;
  result = x < 0.0F ? __builtin_nanf("") : result;
  return x == 0.0F ? -__builtin_inff() : result;
}

/// The second term restores what rounding 1 + x has lost.
SSMC_INLINE float log1p(float x) {
  const float sum = 1.0F + x;
  const float lost = (x - (sum - 1.0F)) / sum;
  const float result = log(sum) + (abs(lost) < 1.0F ? lost : 0.0F);
  return x == 0.0F ? x : result;
}

SSMC_INLINE float tanh(float x) {
  const float t = cpu::exp2m1(abs(x) > 10.0F ? 10.0F : abs(x), -2.0F * cpu::log2_e);
  return __builtin_copysignf(t, x) / (t + 2.0F);
}

/// erf a = 1 - 2^(a q(a)), where q is smooth enough for one polynomial to cover every a.
SSMC_INLINE float erf(float x) {
  const float a = abs(x) > 4.0F ? 4.0F : abs(x);
  const float q = cpu::horner(a, -1.627907F, -0.9184447F, -0.14832157F, 0.02785221F, -0.0002651112F,
                              -0.0018281672F, 0.00055735384F, -5.9753846e-05F);
  return __builtin_copysignf(cpu::exp2m1(a, q), x);
}

SSMC_INLINE float sigmoid(float x) {
  const float e = cpu::exp_of_negative(-abs(x));
  return (x < 0.0F ? e : 1.0F) / (1.0F + e);
}

SSMC_INLINE double sigmoid(double x) {
  const double e = exp(-abs(x));
  return (x < 0.0 ? e : 1.0) / (1.0 + e);
}

} // namespace ssmc
