// store(c0, c1, 0) takes the position of the value that comes at c1 when load's line c0 is sorted,
// for c1 below `count`.
//
// Layout:    a line's values and positions are in the workspace. Inner is 1.
// Ownership: a thread has whole lines.
// Cost:      n + count log count comparisons a line.
#pragma once

#include "common/ranking.h"
#include "cpu/lines.h"

#include <algorithm>

namespace ssmc::cpu {

template <class T, bool Descending, class Load, class Store>
Status argsort(const Launch &launch, Extents extents, Index count, const Load &load,
               const Store &store) {
  using Item = Ranked<T, Descending>;
  return lines::for_each_bundle<Item>(
      launch, extents, extents.c1, [=](lines::Bundle at, Item *items) {
        lines::for_each_tile<1>(at, extents.c1, [&](lines::Tile tile) {
          load(tile.run, at.c0, tile.c1, 0, Nothing{},
               [&](int, int v, T x) { items[tile.c1 + v] = {x, tile.c1 + v}; });
        });
        std::nth_element(items, items + count, items + extents.c1);
        std::sort(items, items + count);
        lines::for_each_tile<1>(at, count, [&](lines::Tile tile) {
          store(
              tile.run, at.c0, tile.c1, 0, [&](int, int v) { return items[tile.c1 + v].index; },
              Nothing{});
        });
      });
}

} // namespace ssmc::cpu
