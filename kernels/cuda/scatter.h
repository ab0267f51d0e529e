// scatter: store(c0, j, c2) takes load's values at (c0, c1, c2), combined over the c1 at which
// `where` gives j. An index outside [0, targets) is ignored.
//
// Layout     Totals are in the workspace, [c0][j][c2].
// Ownership  A thread has a range of j on one line, and reads all of that line's indices in order.
//            No two threads share a total, so there are no atomics and sums repeat bit for bit.
// Cost       Each value is loaded once. Each index is read once for every range of its line; there
//            are only as many ranges as it takes to fill the chip.
#pragma once

#include "cuda/combine.h"
#include "cuda/element.h"

namespace ssmc::cuda {

template <class T, class Where, class Load, class Store>
struct Scatter {
  static constexpr int threads = 128, resident = 0, shared_bytes = 0;
  Extents extents;
  Index targets, range;
  Divisor columns, ranges;
  T *workspace;
  Where where;
  Load load;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, c2] = columns.divide(block * threads + thread_index());
    const auto [c0, part] = ranges.divide(row);
    if (c0 >= extents.c0)
      return;
    const Index first = part * range, stop = least(first + range, targets);
    T *const totals = workspace + c0 * targets * extents.c2 + c2;
    for (Index j = first; j < stop; ++j)
      totals[j * extents.c2] = identity<Load::combine, T>();
#pragma unroll 4
    for (Index c1 = 0; c1 < extents.c1; ++c1)
      if (const auto j = load_element<Index>(where, c0, c1, c2); j >= first && j < stop)
        totals[j * extents.c2] =
            combine<Load::combine>(totals[j * extents.c2], load_element<T>(load, c0, c1, c2));
    for (Index j = first; j < stop; ++j)
      store_element(store, c0, j, c2, totals[j * extents.c2]);
  }
};

template <class T, class Where, class Load, class Store>
Status scatter(const Launch &launch, Extents extents, Index targets, const Where &where,
               const Load &load, const Store &store) {
  using Kernel = Scatter<T, Where, Load, Store>;
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Index lines = extents.c0 * extents.c2, chip = Index(multiprocessors) * 1024;
  const Index range = ceil_div(targets, clamp<Index>(chip / lines, 1, targets));
  const Index ranges = ceil_div(targets, range);
  T *const totals = Workspace(launch).take<T>(lines * targets);
  return start(launch, ceil_div(lines * ranges, Kernel::threads),
               Kernel{extents, targets, range, extents.c2, ranges, totals, where, load, store});
}

} // namespace ssmc::cuda
