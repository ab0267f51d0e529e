// store(c0, r, 0) takes the index of the value of rank r in load's line c0, for r below `count`.
//
// Layout:    the values and positions of a line's candidates are in the workspace. Inner is 1.
// Ownership: a thread has whole lines.
// Cost:      n + count log count comparisons a line. Once the candidates have been cut back to the
//            best `count`, a tile with no better value costs only one vectorised pass.
#pragma once

#include "common/ranking.h"
#include "support/cpu/lines.h"

#include <algorithm>

namespace ssmc::cpu {

/// Whether `x` comes strictly before `limit`. It has no branch, so that a loop can be vectorised.
template <bool Descending, class T>
SSMC_INLINE bool precedes(T x, T limit) {
  const T a = Descending ? limit : x, b = Descending ? x : limit;
  return !(a >= b) & (a == a); // NOLINT(misc-redundant-expression)
}

/// Moves the best `count` items to the front, with the worst of them last.
template <class Item>
[[gnu::noinline]] void keep_best(Item *items, Index held, Index count) {
  std::nth_element(items, items + count - 1, items + held);
}

template <class T, bool Descending, class Load, class Store>
Status argsort(const Launch &launch, Extents extents, Index count, const Load &load,
               const Store &store) {
  using Item = Ranked<T, Descending>;
  const Index room = min(extents.c1, 2 * count + lines::tile_size);
  return lines::for_each_bundle<Item>(launch, extents, room, [=](lines::Bundle at, Item *items) {
    Index held = 0;
    bool limited = false; // Whether `count` earlier values are at least as good as `limit`.
    T limit = 0;
    lines::for_each_tile<1>(at, extents.c1, [&](lines::Tile tile) {
      T values[lines::tile_size];
      load(tile.run, at.c0, tile.c1, 0, Nothing{}, [&](int, int v, T x) { values[v] = x; });
      int better = !limited;
      for (int v = 0; v < tile.run.count; ++v)
        better |= int(precedes<Descending>(values[v], limit));
      if (!better)
        return;
      if (held + tile.run.count > room) {
        keep_best(items, held, count);
        held = count;
        limit = items[count - 1].value;
        limited = true;
      }
      for (int v = 0; v < tile.run.count; ++v) {
        items[held] = {values[v], tile.c1 + v};
        held += !limited || precedes<Descending>(values[v], limit);
      }
    });
    if (held > count)
      keep_best(items, held, count);
    std::sort(items, items + count);
    lines::for_each_tile<1>(at, count, [&](lines::Tile tile) {
      store(
          tile.run, at.c0, tile.c1, 0, [&](int, int v) { return items[tile.c1 + v].index; },
          Nothing{});
    });
  });
}

} // namespace ssmc::cpu
