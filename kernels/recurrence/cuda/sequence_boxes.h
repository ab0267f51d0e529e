// The sequences of an mLSTM, as Hopper's copy engine reads them.
#pragma once

#include "product/cuda/boxes.h"
#include "recurrence/cuda/mlstm.h"

namespace ssmc::cuda::mlstm {

template <class In>
struct SequenceBoxes : BoxSource<In> {
  Status of_steps(const Launch &launch, MlstmShape shape, Sequence<const In> x, Index features) {
    return this->describe(launch, x.data,
                          {{features, 1},
                           {shape.length, x.step},
                           {1, 0},
                           {shape.heads, x.head},
                           {shape.batch, x.batch}});
  }

  /// A state has one more row after its `rows`, which is left out.
  Status of_states(const Launch &launch, MlstmShape shape, Sequence<const In> x, Index rows,
                   Index columns) {
    return this->describe(launch, x.data,
                          {{columns, 1},
                           {rows, x.step},
                           {count_chunks(shape) + 1, (rows + 1) * x.step},
                           {shape.heads, x.head},
                           {shape.batch, x.batch}});
  }
};

/// sums += a b, for a box of `b` for each 64 columns. `a` has this warp's 16 rows by 64 terms, and
/// a box has the terms along its rows or `Across` them. The whole warpgroup takes part.
template <bool Across, int Tiles, class In>
SSMC_INLINE void add_products(float (&sums)[Tiles][4], const uint32_t (&a)[4][4],
                              const Box<In> *b) {
  pin(sums);
  begin_products();
#pragma unroll
  for (int i = 0; i < Tiles / 8; ++i)
#pragma unroll
    for (int k = 0; k < 4; ++k)
      wgmma<is_bfloat<In>, Across>(sums + 8 * i, a[k], b[i].template terms<Across>(16 * k));
  commit_products();
  wait_products<0>();
  pin(sums);
}

} // namespace ssmc::cuda::mlstm
