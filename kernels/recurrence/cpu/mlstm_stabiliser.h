// The stabiliser of an mLSTM (ssm.mlstm_stabiliser). gates(row, t, 0) gives the logarithms of the
// input and the forget gate, and store(row, t, 0) takes m[t] = max(forget + m[t - 1], input).
//
// Layout:    a tile of one row's gates.
// Ownership: a thread has whole rows.
// Cost:      the stages' bytes; an addition and a maximum for each step.
#pragma once

#include "support/cpu/lines.h"

namespace ssmc::cpu {

template <class T, class Gates, class Store>
Status mlstm_stabiliser(const Launch &launch, Extents extents, const Gates &gates,
                        const Store &store) {
  return lines::for_each_bundle<T>(launch, extents, 0, [=](lines::Bundle at, T *) {
    T m = -T(__builtin_inf());
    lines::for_each_tile<1>(at, extents.c1, [&](lines::Tile tile) {
      alignas(64) T values[2 * lines::tile_size];
      gates(tile.run, at.c0, tile.c1, 0, Nothing{}, Give<T>{values, lines::tile_size});
      if (tile.c1 == 0)
        values[lines::tile_size] = 0;
      for (int v = 0; v < tile.run.count; ++v)
        values[v] = m = maximum(values[lines::tile_size + v] + m, values[v]);
      store(tile.run, at.c0, tile.c1, 0, Take<T>{values}, Nothing{});
    });
  });
}

} // namespace ssmc::cpu
