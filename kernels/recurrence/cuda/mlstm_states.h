// mlstm_states: state_sums.h by `mma.sync`.
//
// Layout     Two tiles of keys, values and weights are in shared memory, one of them still loading.
#pragma once

#include "recurrence/cuda/state_sums.h"

namespace ssmc::cuda {
namespace mlstm {

template <class In>
struct CopiedTiles {
  struct Tile {
    SharedMatrix<In, side, tall> values;
    SharedMatrix<In, side, side> keys;
    TileWeights weights;
  };
  static constexpr int ring = 2, shared_bytes = ring * sizeof(Tile);

  Sequence<const In> keys, values;

  static SSMC_INLINE Tile &slot(unsigned step) { return shared_memory<Tile>()[step % ring]; }
  static SSMC_INLINE TileWeights &weights(int step) { return slot(step).weights; }
  static SSMC_INLINE const auto &keys_of(int step) { return slot(step).keys; }
  static SSMC_INLINE void init() {}

  SSMC_INLINE void fetch(MlstmShape shape, const StatePlace &at, Index first, int step) const {
    fill<side>(slot(step).values, address(values, at.batch, at.head, first) + at.top, values.step,
               shape.length - first, shape.width - at.top);
    fill<side>(slot(step).keys, address(keys, at.batch, at.head, first) + at.left, keys.step,
               shape.length - first, shape.depth - at.left);
    commit_copies();
  }

  static SSMC_INLINE void await(int) {
    wait_copies<0>();
    sync_block();
  }

  /// The state has `lines` from this block's top. `weigh` scales 16 steps of the values.
  template <class Weigh>
  static SSMC_INLINE void add(float (&sums)[side / 8][4], int step, int lines, Weigh weigh) {
    if (warp_index() * 16 >= lines)
      return;
#pragma unroll
    for (int s = 0; s < side; s += 16) {
      uint32_t x[4];
      slot(step).values.template left<true>(x, s, warp_index() * 16);
      weigh(x, s);
      multiply(sums, x, slot(step).keys, s, 0);
    }
  }
};

} // namespace mlstm

/// A chunk is a multiple of 64 steps.
template <bool Reverse, class In, class Out, class Gates>
Status mlstm_states(const Launch &launch, MlstmShape shape, Sequence<const In> keys,
                    Sequence<const In> values, Sequence<const float> initial, Sequence<Out> states,
                    const Gates &gates) {
  return mlstm::start_states<Reverse, In>(launch, shape, mlstm::CopiedTiles<In>{keys, values},
                                          initial, states, gates);
}

} // namespace ssmc::cuda
