// segment_sum: a scatter of sums whose index is the same all along c2. store(c0, j, c2) takes the
// sum of load's values at (c0, c1, c2) over the c1 at which `where` gives j. segments.h says how it
// runs; here only one index is sorted for each row, and values move in runs.
#pragma once

#include "index/cuda/segments.h"

namespace ssmc::cuda {

template <class T, class Where, class Load, class Store>
Status segment_sum(const Launch &launch, Extents extents, Index targets, const Where &where,
                   const Load &load, const Store &store) {
  constexpr int width = least<int>(Store::width, 16 / sizeof(T));
  return segments::reduce<T, width>(launch, extents, targets, 1, where, load, store);
}

} // namespace ssmc::cuda
