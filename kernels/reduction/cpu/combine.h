// What reductions share: how values combine, and the type that holds a long total.
#pragma once

#include "support/cpu/vector.h"

namespace ssmc::cpu {

template <class T>
struct TotalType {
  using Type = T;
};
template <>
struct TotalType<float> {
  using Type = double;
};

/// Floats are summed as floats only in short blocks. The blocks are summed in this type.
template <class T>
using Total = typename TotalType<T>::Type;

/// The `in` of a stage that takes one total for each element.
template <class T>
struct TakeTotal {
  const Total<T> *data;
  SSMC_INLINE T operator()(int, int v) const { return T(data[v]); }
};

template <Combine How, class T>
constexpr T identity() {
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
SSMC_INLINE V combine(V a, V b) {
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

/// The `out` of a stage that combines value k of element v into data[k * Pitch + v].
template <Combine How, class T, int Pitch>
struct Accumulate {
  T *data;
  SSMC_INLINE void operator()(int k, int v, T x) const {
    data[k * Pitch + v] = combine<How>(data[k * Pitch + v], x);
  }
};

template <Combine How, class T, int Distance = lanes<T> / 2>
SSMC_INLINE T fold_lanes(Vector<T> x) {
  if constexpr (Distance == 0)
    return x[0];
  else
    return fold_lanes<How, T, Distance / 2>(
        combine<How>(x, exchange<Distance>(x, indices<lanes<T>>())));
}

} // namespace ssmc::cpu
