// What reductions share on the CPU: the type that holds a long total, and folds of vectors.
#pragma once

#include "support/cpu/vector.h"

#include "common/combine.h"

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
