// Conversions between float and the bits of the two 16-bit formats. They have no branches, so that
// loops over them vectorise, and they round to nearest even.
#pragma once

#include <stdint.h>

namespace ssmc::cpu {

[[gnu::always_inline]] inline uint32_t to_bits(float x) { return __builtin_bit_cast(uint32_t, x); }
[[gnu::always_inline]] inline float from_bits(uint32_t x) { return __builtin_bit_cast(float, x); }

[[gnu::always_inline]] inline float bfloat_to_float(uint16_t bits) {
  return from_bits(uint32_t(bits) << 16);
}

[[gnu::always_inline]] inline uint16_t float_to_bfloat(float x) {
  const uint32_t bits = to_bits(x);
  const uint32_t rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
  // Rounding could carry a NaN's payload into the sign, or cut it down to an infinity.
  return uint16_t(((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : rounded) >> 16);
}

[[gnu::always_inline]] inline float half_to_float(uint16_t bits) {
#ifdef __aarch64__
  return __builtin_bit_cast(__fp16, bits);
#else
  const uint32_t sign = (uint32_t(bits) & 0x8000U) << 16;
  const uint32_t magnitude = uint32_t(bits) & 0x7fffU;
  const uint32_t bias = magnitude >= 0x7c00U ? (255U - 31U) << 23 : (127U - 15U) << 23;
  const uint32_t subnormal = to_bits(float(int32_t(magnitude)) * 0x1p-24F);
  return from_bits(sign | (magnitude < 0x400U ? subnormal : (magnitude << 13) + bias));
#endif
}

[[gnu::always_inline]] inline uint16_t float_to_half(float x) {
#if defined(__aarch64__) && defined(__clang__) // GCC 12 does not vectorise this conversion.
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(x));
#else
  const uint32_t sign = (to_bits(x) >> 16) & 0x8000U;
  const uint32_t magnitude = to_bits(x) & 0x7fffffffU;
  // Floats in [0.5, 1) are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const uint32_t subnormal = to_bits(from_bits(magnitude) + 0.5F) - to_bits(0.5F);
  const uint32_t normal =
      (magnitude - ((127U - 15U) << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  uint32_t result = magnitude < to_bits(0x1p-14F) ? subnormal : normal;
  result = result > 0x7c00U ? 0x7c00U : result;
  result |= magnitude > 0x7f800000U ? 0x200U : 0U;
  return uint16_t(sign | result);
#endif
}

} // namespace ssmc::cpu
