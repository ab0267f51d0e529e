// store(c0, c1, c2) takes load(c0, c1, c2), where load runs along c2 and store along c1.
//
// Layout:    two square tiles on the stack, [c1][c2] and [c2][c1], which stay in L1.
// Ownership: a thread has a contiguous range of tiles.
// Cost:      the stages' bytes; log2(lanes) / lanes shuffles an element.
#pragma once

#include "support/cpu/prefetch.h"

namespace ssmc::cpu {

template <class T, class Load, class Store>
Status transpose(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  if (launch.measuring(0))
    return nullptr;
  constexpr int side = 256 / sizeof(T);
  const Index down = ceil_div(extents.c1, side), across = ceil_div(extents.c2, side);
  const Index tiles = extents.c0 * down * across;
  const int parts = count_parts(launch, extents.c0 * extents.c1 * extents.c2, tiles);
  parallel(launch, parts, [=](int part) {
    const Load source = load;
    const Store sink = store;
    alignas(64) T loaded[side * side], transposed[side * side];
    const Range range = share(tiles, part, parts);
    for (Index tile = range.begin; tile < range.end; ++tile) {
      const Index c0 = tile / (down * across);
      const Index c1 = tile / across % down * side, c2 = tile % across * side;
      const int rows = int(min(side, extents.c1 - c1)), columns = int(min(side, extents.c2 - c2));
      for (int r = 0; r < rows; ++r) {
        if (r < columns)
          sink(PrefetchRun<side>{}, c0, c1, c2 + r, Take<T>{transposed}, Nothing{});
        source(Run{columns}, c0, c1 + r, c2, Nothing{}, Give<T>{loaded + r * side});
      }
      transpose_padded(loaded, side, transposed, side, rows, columns);
      for (int c = 0; c < columns; ++c)
        sink(Run{rows}, c0, c1, c2 + c, Take<T>{transposed + c * side}, Nothing{});
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
