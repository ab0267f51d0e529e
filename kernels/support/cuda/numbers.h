// The 16-bit storage types, and conversion between storage and arithmetic types.
#pragma once

#include "support/cuda/hardware.h"

#include <type_traits>

namespace ssmc {

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

namespace cuda {

template <class T>
constexpr bool is_bfloat = std::is_same_v<T, BFloat>;

template <class T>
constexpr bool is_half = is_bfloat<T> || std::is_same_v<T, Half>;

template <class T>
using Widened = std::conditional_t<is_half<T>, float, T>;

} // namespace cuda

template <class T>
SSMC_INLINE T widen(T x) {
  return x;
}
SSMC_INLINE float widen(Half x) { return cuda::half_to_float(x.bits); }
SSMC_INLINE float widen(BFloat x) { return __uint_as_float(uint32_t(x.bits) << 16); }

template <class T, class X>
SSMC_INLINE T narrow(X x) {
  if constexpr (cuda::is_half<T> && !std::is_same_v<T, X>)
    return T{uint16_t(cuda::round_pair<cuda::is_bfloat<T>>(float(x), 0.0F))};
  else
    return static_cast<T>(x);
}

} // namespace ssmc
