// argsort: store(c0, r, 0) takes the index of the value of rank r in load's line c0, for r < count.
// CUB's radix sorts are stable, so many lines are sorted together: by value, and then by line.
//
// Layout     Lines that fit a tile of 4096 stay on the chip; longer ones are in the workspace. If
//            few of a line's elements are wanted, `select` drops the others first.
// Ownership  A block has as many whole lines as fit its tile. CUB divides longer lines.
// Cost       On the chip, load's bytes once. Otherwise a trip through the workspace for each byte
//            of a value and of a line's number.
#pragma once

#include "index/cuda/radix_sort.h"
#include "index/cuda/select.h"
#include "pointwise/cuda/map.h"

#include <cub/block/block_radix_sort.cuh>

namespace ssmc::cuda {

constexpr int sort_threads = 256, sort_items = 16, sort_tile = sort_threads * sort_items;

template <class Source, class Store>
struct SortTile {
  using Key = typename Source::Key;
  using Tile = KeyTile<Key, sort_threads, sort_items>;
  using Sort = cub::BlockRadixSort<Key, sort_threads, sort_items, uint16_t>;
  static constexpr int threads = sort_threads, resident = 0;
  static constexpr int shared_bytes =
      most<int>(Tile::shared_bytes, sizeof(typename Sort::TempStorage));
  Index lines, count;
  int line_bits; ///< The bits that number a tile's lines, padding included; zero for one line.
  Source source;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const int length = int(source.length), per_block = sort_tile / length;
    const Index first = block * per_block;
    const int present = int(least<Index>(lines - first, per_block)) * length;
    Key keys[sort_items];
    uint16_t places[sort_items];
    Tile::load(keys, present, [&](int i) { return source.key(first + i / length, i % length); });
#pragma unroll
    for (int i = 0; i < sort_items; ++i)
      places[i] = uint16_t(thread_index() * sort_items + i);
#pragma unroll 1
    for (int pass = 0; pass < (line_bits > 0 ? 2 : 1); ++pass) {
      Sort(*shared_memory<typename Sort::TempStorage>())
          .Sort(keys, places, 0, pass == 0 ? int(8 * sizeof(Key)) : line_bits);
      sync_block();
#pragma unroll
      for (int i = 0; i < sort_items; ++i)
        keys[i] = Key(places[i] / length);
    }

#pragma unroll
    for (int i = 0; i < sort_items; ++i)
      store_as(shared_memory<uint16_t>() + thread_index() * sort_items + i, places[i]);
    sync_block();
    for (int i = thread_index(); i < present; i += threads)
      if (const Index line = first + i / length, rank = i % length; rank < count)
        store_element(
            store, line, rank, 0,
            source.position(line, load_as<uint16_t>(shared_memory<uint16_t>() + i) % length));
  }
};

template <class Source, class Store>
Status sort_in_tiles(const Launch &launch, Index lines, Index count, const Source &source,
                     const Store &store) {
  const Index per_block = sort_tile / source.length;
  const int line_bits =
      least(per_block, lines) > 1 ? ceil_log2(ceil_div(sort_tile, source.length)) : 0;
  return start(launch, ceil_div(lines, per_block),
               SortTile<Source, Store>{lines, count, line_bits, source, store});
}

/// Lists the keys of the lines from `first` on, each with its place in that list.
template <class Source>
struct ListKeys {
  static constexpr int width = 1;
  Index first;
  Source source;
  typename Source::Key *keys;
  uint32_t *places;

  SSMC_INLINE void operator()(Run<width>, Index, Index line, Index i, Nothing, Nothing) const {
    const Index place = line * source.length + i;
    keys[place] = source.key(first + line, i);
    places[place] = uint32_t(place);
  }
};

/// Replaces each key by the number of its line, for the second sort.
struct KeyByLine {
  static constexpr int width = 1;
  Divisor length;
  const uint32_t *places;
  uint32_t *keys;

  SSMC_INLINE void operator()(Run<width>, Index, Index, Index i, Nothing, Nothing) const {
    keys[i] = uint32_t(length.divide(places[i]).quotient);
  }
};

template <class Store>
struct StorePlaces {
  static constexpr int width = 1;
  Index first, length;
  const uint32_t *places;
  Store store;

  SSMC_INLINE void operator()(Run<width>, Index, Index line, Index rank, Nothing, Nothing) const {
    store_element(store, first + line, rank, 0, places[line * length + rank] - line * length);
  }
};

template <class Source, class Store>
Status sort_in_workspace(const Launch &launch, Index lines, Index count, const Source &source,
                         const Store &store) {
  using Key = typename Source::Key;
  const Index length = source.length;
  if (length > longest_radix_sort)
    return "a line to sort must have fewer than 2^31 elements";
  const auto piece = clamp<Index>(launch.budget / (length * Index(sizeof(Key))), 1, lines);
  Workspace workspace(launch);
  auto keys = take_sort_buffer<Key>(workspace, piece * length);
  auto places = take_sort_buffer<uint32_t>(workspace, piece * length);
  for (Index first = 0; first < lines; first += piece) {
    const Index some = least(piece, lines - first), total = some * length;
    SSMC_TRY(map(launch, {1, some, length},
                 ListKeys<Source>{first, source, keys.Current(), places.Current()}));
    SSMC_TRY(radix_sort(launch, workspace, total, 8 * sizeof(Key), keys, places));
    if (some > 1) {
      cub::DoubleBuffer<uint32_t> numbers(reinterpret_cast<uint32_t *>(keys.Current()),
                                          reinterpret_cast<uint32_t *>(keys.Alternate()));
      SSMC_TRY(map(launch, {1, 1, total}, KeyByLine{length, places.Current(), numbers.Current()}));
      SSMC_TRY(radix_sort(launch, workspace, total, ceil_log2(some), numbers, places));
    }
    SSMC_TRY(
        map(launch, {1, some, count}, StorePlaces<Store>{first, length, places.Current(), store}));
  }
  return nullptr;
}

template <class T, bool Descending, class Load, class Store>
Status argsort(const Launch &launch, Extents extents, Index count, const Load &load,
               const Store &store) {
  using Source = StageKeys<T, Descending, Load>;
  const Source source{extents.c1, load};
  if (extents.c1 <= sort_tile)
    return sort_in_tiles(launch, extents.c0, count, source, store);
  if (2 * count > sort_tile)
    return sort_in_workspace(launch, extents.c0, count, source, store);
  KeptKeys<typename Source::Key> kept{};
  SSMC_TRY(select<sort_threads>(launch, Workspace(launch), extents.c0, count, source, kept));
  return sort_in_tiles(launch, extents.c0, count, kept, store);
}

} // namespace ssmc::cuda
