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
  const auto given = load_values<double, 3>(stage, 1, 0, row, step);
  return {given.at[0][0], given.at[1][0], given.at[2][0]};
}

template <bool Reverse, class Stage>
SSMC_INLINE double from_cut(const Stage &stage, MlstmShape shape, Index row, Index cut) {
  const double level = gate_at(stage, row, step_of_cut(shape, cut)).level;
  return Reverse ? -level : level;
}

} // namespace ssmc::cuda::mlstm
