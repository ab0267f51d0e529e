// scatter: store(c0, j, c2) takes load's values at (c0, c1, c2), combined over the c1 at which
// `where` gives j. An index outside [0, targets) is ignored. segments.h says how it runs.
#pragma once

#include "index/cuda/segments.h"

namespace ssmc::cuda {

template <class T, class Where, class Load, class Store>
Status scatter(const Launch &launch, Extents extents, Index targets, const Where &where,
               const Load &load, const Store &store) {
  return segments::reduce<T, 1>(launch, extents, targets, extents.c2, where, load, store);
}

} // namespace ssmc::cuda
