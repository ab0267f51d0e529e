// How reductions, scans and scatters combine their values.
#pragma once

#include "common/problems.h"
#include "common/scalars.h"

namespace ssmc {

template <Combine How, class T>
SSMC_ANYWHERE T identity() {
  if constexpr (How == Combine::Sum)
    return 0;
  else if constexpr (How == Combine::Product)
    return 1;
  else if constexpr (same<T, int64_t>)
    return How == Combine::Max ? INT64_MIN : INT64_MAX;
  else
    return How == Combine::Max ? -T(__builtin_inf()) : T(__builtin_inf());
}

/// For scalars and vectors alike.
template <Combine How, class V>
SSMC_ANYWHERE V combine(V a, V b) {
  if constexpr (How == Combine::Sum)
    return a + b;
  else if constexpr (How == Combine::Product && same<V, int64_t>)
    return V(uint64_t(a) * uint64_t(b)); // Integers wrap.
  else if constexpr (How == Combine::Product)
    return a * b;
  else if constexpr (How == Combine::Max)
    return maximum(a, b);
  else
    return minimum(a, b);
}

} // namespace ssmc
