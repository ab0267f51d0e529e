// Lines of unsigned keys, which is what the sorting kernels read. A source of keys has a `length`,
// and gives the `key` and the original `position` of each element of each line.
#pragma once

#include "support/cuda/stage.h"

namespace ssmc::cuda {

/// A stage's values, as keys whose ascending order is the one wanted. NaN is the largest value, and
/// the two zeros are equal.
template <class T, bool Descending, class Load>
struct StageKeys {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  Index length;
  Load load;

  SSMC_INLINE Key key(Index line, Index i) const {
    constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
    const T x = load_element<T>(load, line, i, 0);
    Key bits = 0;
    memcpy(&bits, &x, sizeof bits);
    if constexpr (std::is_integral_v<T>)
      bits ^= sign;
    else // NOLINTNEXTLINE(misc-redundant-expression)
      bits = x != x ? ~Key(0) : x < 0 ? ~bits : bits | sign;
    return Descending ? ~bits : bits;
  }
  SSMC_INLINE Index position(Index, Index i) const { return i; }
};

/// The elements that a selection has kept, in the workspace and in their original order.
template <class K>
struct KeptKeys {
  using Key = K;
  Index length;
  Key *keys;
  Index *positions;

  SSMC_INLINE Key key(Index line, Index i) const { return keys[line * length + i]; }
  SSMC_INLINE Index position(Index line, Index i) const { return positions[line * length + i]; }
};

/// Gives each thread of a block `Items` consecutive keys out of the first `count` that `key_at`
/// gives, followed by the largest key. They pass through shared memory, so that loads coalesce.
template <class Key, int Threads, int Items>
struct KeyTile {
  static constexpr int size = Threads * Items, shared_bytes = Threads * (Items + 1) * sizeof(Key);

  template <class KeyAt>
  static SSMC_INLINE void load(Key (&keys)[Items], int count, KeyAt key_at) {
#pragma unroll 4
    for (int i = thread_index(); i < size; i += Threads)
      store_as<Key>(shared_memory<Key>() + i + i / Items, i < count ? key_at(i) : ~Key(0));
    sync_block();
#pragma unroll
    for (int i = 0; i < Items; ++i)
      keys[i] = load_as<Key>(shared_memory<Key>() + thread_index() * (Items + 1) + i);
    sync_block();
  }
};

} // namespace ssmc::cuda
