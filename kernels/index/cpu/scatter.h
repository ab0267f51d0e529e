// store(c0, j, c2) takes load's values at (c0, c1, c2), combined over the c1 at which `where` gives
// j. An index outside [0, targets) is ignored.
//
// Layout:    the totals of a bundle of lines are in the workspace, [j][line], in Total<T>.
// Ownership: a thread has whole bundles, and takes c1 in order, so sums repeat bit for bit.
// Cost:      the stages' bytes; one operation for each value.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/lines.h"

namespace ssmc::cpu {

template <class T, class Where, class Load, class Store>
Status scatter(const Launch &launch, Extents extents, Index targets, const Where &where,
               const Load &load, const Store &store) {
  constexpr int inner = Load::inner;
  using Wide = Total<T>;
  return lines::for_each_bundle<Wide>(
      launch, extents, targets, [=](lines::Bundle at, Wide *totals) {
        for (Index i = 0; i < targets * at.run.count; ++i)
          totals[i] = identity<Load::combine, Wide>();
        lines::for_each_tile<inner>(at, extents.c1, [&](lines::Tile tile) {
          alignas(64) Index places[lines::tile_size];
          alignas(64) T values[lines::tile_size];
          where(tile.run, at.c0, tile.c1, at.c2, Nothing{}, Give<Index>{places});
          load(tile.run, at.c0, tile.c1, at.c2, Nothing{}, Give<T>{values});
          for (int v = 0; v < tile.run.count; ++v)
            if (places[v] >= 0 && places[v] < targets) {
              Wide &total = totals[places[v] * at.run.count + (inner == 1 ? 0 : v)];
              total = combine<Load::combine, Wide>(total, values[v]);
            }
        });
        lines::for_each_tile<inner>(at, targets, [&](lines::Tile tile) {
          store(tile.run, at.c0, tile.c1, at.c2, Take<T, Wide>{totals + tile.c1 * at.run.count},
                Nothing{});
        });
      });
}

} // namespace ssmc::cpu
