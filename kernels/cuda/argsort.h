// argsort: store(c0, c1, 0) takes the position of the value that comes at c1 when load's line c0
// is sorted.
//
// Layout     Values and positions are in the workspace, [c0][c1].
// Ownership  A block has as many whole lines as give each thread a pair to compare, or else one. It
//            runs a bitonic network whose comparisons all point one way, so that the padding to a
//            power of two need not exist.
// Cost       n log^2 n / 4 comparisons a line, in L1 and L2.
#pragma once

#include "common/ranking.h"
#include "cuda/element.h"
#include "cuda/grid.h"

namespace ssmc::cuda {

template <class T, bool Descending, class Load, class Store>
struct Argsort {
  using Item = Ranked<T, Descending>;
  static constexpr int threads = 256, resident = 0, shared_bytes = 0;
  Extents extents;
  int size_bits, team_bits; ///< Of a padded line, and of the threads that share one.
  Item *workspace;
  Load load;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const int team = 1 << team_bits, rank = thread_index() & (team - 1);
    const Index c0 = (block * threads + thread_index()) >> team_bits;
    const Index length = c0 < extents.c0 ? extents.c1 : 0;
    Item *const items = workspace + c0 * length;
    for (Index c1 = rank; c1 < length; c1 += team)
      items[c1] = {load_element<T>(load, c0, c1, 0), c1};
    for (int level = 0; level < size_bits; ++level)
      for (int bit = level; bit >= 0; --bit) {
        sync_block();
        const Index distance = Index(1) << bit, flip = bit == level ? 2 * distance - 1 : distance;
        for (Index pair = rank; pair < length; pair += team) {
          const Index low = 2 * pair - (pair & (distance - 1)), high = low ^ flip;
          if (high < length && items[high] < items[low]) {
            const Item first = items[high];
            items[high] = items[low];
            items[low] = first;
          }
        }
      }
    sync_block();
    for (Index c1 = rank; c1 < length; c1 += team)
      store_element(store, c0, c1, 0, items[c1].index);
  }
};

template <class T, bool Descending, class Load, class Store>
Status argsort(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  using Kernel = Argsort<T, Descending, Load, Store>;
  const int size_bits = ceil_log2(extents.c1);
  const int team_bits = clamp(size_bits - 1, 0, ceil_log2(Kernel::threads));
  auto *const items = Workspace(launch).take<typename Kernel::Item>(extents.c0 * extents.c1);
  return start(launch, ceil_div(extents.c0 << team_bits, Kernel::threads),
               Kernel{extents, size_bits, team_bits, items, load, store});
}

} // namespace ssmc::cuda
