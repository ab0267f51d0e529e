// store(c0, c1, c2) takes load's values, combined, at (c0, i, c2) for i <= c1.
//
// Layout:    one running total for each line of a bundle, in Total<T>.
// Ownership: a thread has whole bundles.
// Cost:      the stages' bytes; one addition for each value.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/lines.h"

namespace ssmc::cpu {

template <class T, class Load, class Store>
Status scan(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  constexpr int inner = Load::inner;
  return lines::for_each_bundle<T>(launch, extents, 0, [=](lines::Bundle at, T *) {
    Total<T> totals[inner == 1 ? 1 : lines::tile_size];
    for (Total<T> &total : totals)
      total = identity<Load::combine, Total<T>>();
    lines::for_each_tile<inner>(at, extents.c1, [&](lines::Tile tile) {
      alignas(64) T values[lines::tile_size];
      load(tile.run, at.c0, tile.c1, at.c2, Nothing{}, Give<T>{values});
      for (int v = 0; v < tile.run.count; ++v) {
        Total<T> &total = totals[inner == 1 ? 0 : v];
        total = combine<Load::combine, Total<T>>(total, values[v]);
        values[v] = T(total);
      }
      store(tile.run, at.c0, tile.c1, at.c2, Take<T>{values}, Nothing{});
    });
  });
}

} // namespace ssmc::cpu
