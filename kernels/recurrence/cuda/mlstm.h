// What mlstm_states and mlstm_read share on a GPU. common/mlstm.h defines the weights and cuts.
#pragma once

#include "common/mlstm.h"
#include "product/cuda/fragments.h"

namespace ssmc::cuda::mlstm {

using namespace ssmc::mlstm;

constexpr int side = 64, threads = 256;

struct Gate {
  double source, level, extra;
};

template <class Stage>
SSMC_INLINE Gate gate_at(const Stage &stage, Index row, Index step) {
  Values<double, 3, 1> given{};
  stage(Run<1>{1}, Index(0), row, step, Nothing{}, given.out());
  return {given.at[0][0], given.at[1][0], given.at[2][0]};
}

template <bool Reverse, class Stage>
SSMC_INLINE double from_cut(const Stage &stage, MlstmShape shape, Index row, Index cut) {
  const double level = gate_at(stage, row, step_of_cut(shape, cut)).level;
  return Reverse ? -level : level;
}

/// Starts to copy a matrix of `rows` by `columns` into the first `Height` rows of `to`, cropped or
/// padded with zeros to fit. Rows that are not aligned to 16 bytes go through registers.
template <int Height, class In, int Rows, int Columns>
SSMC_INLINE void fill(SharedMatrix<In, Rows, Columns> &to, const In *from, Index stride, Index rows,
                      Index columns) {
  constexpr int across = Columns / 8;
  const int thread = not_hoisted(thread_index()), column = thread % across * 8,
            count = int(least<Index>(columns - column, 8));
#pragma unroll 2
  for (int row = thread / across; row < Height; row += threads / across) {
    const In *piece = from + row * stride + column;
    if (row < rows && count > 0 && is_aligned<8>(piece)) {
      copy_async(&to.at[row][column], piece, count * int(sizeof(In)));
      continue;
    }
    Packed<In, 8> packed{};
#pragma unroll
    for (int v = 0; v < 8; ++v)
      if (row < rows && v < count)
        packed.put(v, piece[v]);
    store_as(&to.at[row][column], packed.words);
  }
}

} // namespace ssmc::cuda::mlstm
