// short_argsort: argsort for a `count` of at most 128, as in most calls of topk. It needs no CUB,
// which is slow to compile.
//
// Layout     Longer lines first go through `select`. The keys that are left are in shared memory.
// Ownership  A block has as many whole lines as fit, and a thread one element. It finds that
//            element's place by counting those that come before it.
// Cost       That of `select`, and one comparison for each pair of elements that is left.
#pragma once

#include "index/cuda/select.h"

namespace ssmc::cuda {

template <class Source, class Store>
struct RankByCounting {
  using Key = typename Source::Key;
  static constexpr int threads = 256, resident = 0, shared_bytes = threads * sizeof(Key);
  Index lines, count;
  Source source;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const int length = int(source.length), per_block = threads / length;
    const int own_line = thread_index() / length, i = thread_index() % length;
    const Index line = block * per_block + own_line;
    const bool exists = own_line < per_block && line < lines;
    const Key key = exists ? source.key(line, i) : 0;
    store_as(shared_memory<Key>() + thread_index(), key);
    sync_block();
    if (!exists)
      return;
    int rank = 0;
    for (int j = 0; j < length; ++j) {
      const Key other = load_as<Key>(shared_memory<Key>() + own_line * length + j);
      rank += other < key || (other == key && j < i);
    }
    if (rank < count)
      store_element(store, line, rank, 0, source.position(line, i));
  }
};

template <class Source, class Store>
Status rank_by_counting(const Launch &launch, Index lines, Index count, const Source &source,
                        const Store &store) {
  using Kernel = RankByCounting<Source, Store>;
  return start(launch, ceil_div(lines, Kernel::threads / source.length),
               Kernel{lines, count, source, store});
}

template <class T, bool Descending, class Load, class Store>
Status short_argsort(const Launch &launch, Extents extents, Index count, const Load &load,
                     const Store &store) {
  using Source = StageKeys<T, Descending, Load>;
  const Source source{extents.c1, load};
  if (extents.c1 <= longest_short_sort)
    return rank_by_counting(launch, extents.c0, count, source, store);
  KeptKeys<typename Source::Key> kept{};
  SSMC_TRY(select<warp_size>(launch, Workspace(launch), extents.c0, count, source, kept));
  return rank_by_counting(launch, extents.c0, count, kept, store);
}

} // namespace ssmc::cuda
