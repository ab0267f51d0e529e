// The part of a stage's vocabulary that is the same on both targets.
#pragma once

#include "common/random.h"

/// The functions that each target takes from its C library, for both float and double.
// clang-format off
#define SSMC_LIBRARY_FUNCTIONS(UNARY, BINARY)                                                      \
  UNARY(expm1) UNARY(exp2) UNARY(log2) UNARY(erfc)                                    \
  UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)                             \
  UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)                                   \
  BINARY(atan2) BINARY(hypot) BINARY(pow)
// clang-format on

namespace ssmc {

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

/// The `in` or `out` of a stage that exchanges no values.
struct Nothing {};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class T>
constexpr bool is_half = same<T, Half> || same<T, BFloat>;

/// Each target adds the overloads for the half types.
template <class T>
SSMC_ANYWHERE T widen(T x) {
  return x;
}

/// For integers. The most negative one is its own absolute value, as in PyTorch.
template <class T>
SSMC_ANYWHERE T abs(T x) {
  if constexpr (same<T, bool> || same<T, uint8_t>)
    return x;
  else
    return x < T(0) ? T(0 - uint64_t(x)) : x;
}

template <class T>
SSMC_ANYWHERE T maximum(T x, T y) {
  const T larger = x > y ? x : y;
  return x != x ? x : larger; // NOLINT(misc-redundant-expression): true for NaN
}

template <class T>
SSMC_ANYWHERE T minimum(T x, T y) {
  const T smaller = x < y ? x : y;
  return x != x ? x : smaller; // NOLINT(misc-redundant-expression): true for NaN
}

} // namespace ssmc
