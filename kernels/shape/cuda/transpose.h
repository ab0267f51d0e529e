// transpose: store(c0, c1, c2) takes what load(c0, c1, c2) gives.
//
// Layout     Load's runs go along c2 and store's along c1. A 64 x 64 tile passes through shared
//            memory, swizzled so that neither side has bank conflicts for 4-byte values.
// Ownership  A block has one tile. Consecutive threads have consecutive runs, on both sides.
// Cost       The stages' bytes, once, and one shared store and load an element.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

template <class T, class Load, class Store>
struct Transpose {
  static constexpr int tile = 64;
  static constexpr int threads = 256, resident = 0, shared_bytes = tile * tile * sizeof(T);
  Extents extents;
  Divisor rows, columns; ///< Counted in tiles.
  Load load;
  Store store;

  /// The swizzle. A warp's runs start at multiples of Width, on Width / 2 adjacent lines. That
  /// leaves one bit of the bank's number free to encode which half of the tile a run is in.
  template <int Width>
  static SSMC_INLINE int fold(int x) {
    return x % 32 ^ x / 32 * (Width / 2);
  }

  static SSMC_INLINE T *cell(int row, int column) {
    return shared_memory<T>() + row * tile + (column & 32) +
           (fold<Load::width>(column) ^ fold<Store::width>(row));
  }

  SSMC_INLINE void operator()(Index block) const {
    const auto [strip, tile_column] = columns.divide(block);
    const auto [c0, tile_row] = rows.divide(strip);
    const Index top = tile_row * tile, left = tile_column * tile;
#pragma unroll 1
    for (int i = thread_index() * Load::width; i < tile * tile; i += threads * Load::width) {
      const int row = i / tile, column = i % tile;
      const Index c1 = top + row, c2 = left + column;
      if (c1 >= extents.c1 || c2 >= extents.c2)
        continue;
      const auto values = load_values<T, 1, Load::width>(load, extents.c2 - c2, c0, c1, c2);
#pragma unroll
      for (int v = 0; v < Load::width; ++v)
        store_as(cell(row, column + v), values.at[0][v]);
    }
    sync_block();
#pragma unroll 1
    for (int i = thread_index() * Store::width; i < tile * tile; i += threads * Store::width) {
      const int row = i % tile, column = i / tile;
      const Index c1 = top + row, c2 = left + column;
      if (c1 >= extents.c1 || c2 >= extents.c2)
        continue;
      Values<T, 1, Store::width> values;
#pragma unroll
      for (int v = 0; v < Store::width; ++v)
        values.at[0][v] = load_as<T>(cell(row + v, column));
      call<Store::width>(store, extents.c1 - c1, c0, c1, c2, values.in(), Nothing{});
    }
  }
};

template <class T, class Load, class Store>
Status transpose(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  using Kernel = Transpose<T, Load, Store>;
  const Index rows = ceil_div(extents.c1, Kernel::tile);
  const Index columns = ceil_div(extents.c2, Kernel::tile);
  return start(launch, extents.c0 * rows * columns, Kernel{extents, rows, columns, load, store});
}

} // namespace ssmc::cuda
