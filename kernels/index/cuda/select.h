// Keeps the `count` smallest keys of each line, in their order. Among equal keys the first win.
//
// Layout     What each round keeps is in the workspace, [line][tile][count].
// Ownership  A block has a tile of a line in its registers. It finds the key of rank `count` bit by
//            bit, and keeps what lies below. Rounds go on until one tile is left.
// Cost       Each key is read once, and compared once for each bit that it takes to tell the last
//            key kept from the first dropped. Later rows_each have count / tile of the work.
#pragma once

#include "index/cuda/sort_keys.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <int Threads, class Source>
struct Select {
  using Key = typename Source::Key;
  static constexpr int threads = Threads, resident = 0, items = 16;
  using Tile = KeyTile<Key, threads, items>;
  static constexpr int shared_bytes = Tile::shared_bytes;
  Source source;
  Divisor tiles;
  int count;
  KeptKeys<Key> kept;

  SSMC_INLINE void operator()(Index block) const {
    const auto place = tiles.divide(block);
    const Index line = place.quotient, first = place.remainder * Tile::size;
    const int present = int(least<Index>(source.length - first, Tile::size));
    const int wanted = least(count, present);
    Key keys[items];
    Tile::load(keys, present, [&](int i) { return source.key(line, first + i); });

    Key threshold = 0;
    int below = 0;
    for (Key bit = Key(1) << (8 * sizeof(Key) - 1); bit != 0 && below < wanted; bit >>= 1U) {
      int smaller[1] = {0};
#pragma unroll
      for (const Key key : keys)
        smaller[0] += key < (threshold | bit);
      combine_across<Combine::Sum, threads>(smaller, 1, threads);
      if (smaller[0] <= wanted) {
        threshold |= bit;
        below = smaller[0];
      }
    }

    // One sum counts the smaller keys in its low half, and the equal ones in its high half.
    constexpr int tie = 1 << 16;
    int own = 0;
#pragma unroll
    for (const Key key : keys)
      own += key < threshold ? 1 : key == threshold ? tie : 0;
    const int before = scan_across<Combine::Sum, threads>(own, 1).before;
    int ties_left = wanted - below - before / tie;
    Index to = line * kept.length + place.remainder * count + before % tie +
               least(before / tie, wanted - below);
#pragma unroll
    for (int i = 0; i < items; ++i)
      if (keys[i] < threshold || (keys[i] == threshold && ties_left-- > 0)) {
        kept.keys[to] = keys[i];
        kept.positions[to++] = source.position(line, first + Index(thread_index()) * items + i);
      }
  }
};

/// `count` is at most half of a tile, which is 16 keys for each of `Threads`.
template <int Threads, class Source>
Status select(const Launch &launch, Workspace workspace, Index lines, Index count,
              const Source &source, KeptKeys<typename Source::Key> &result) {
  using Kernel = Select<Threads, Source>;
  const Index tiles = ceil_div(source.length, Kernel::Tile::size);
  const Index length =
      (tiles - 1) * count + least(count, source.length - (tiles - 1) * Kernel::Tile::size);
  const KeptKeys<typename Source::Key> kept{length,
                                            workspace.take<typename Source::Key>(lines * length),
                                            workspace.take<Index>(lines * length)};
  SSMC_TRY(start(launch, lines * tiles, Kernel{source, tiles, int(count), kept}));
  result = kept;
  return tiles == 1 ? nullptr : select<Threads>(launch, workspace, lines, count, kept, result);
}

} // namespace ssmc::cuda
