// hopper_states: state_sums.h for sm_90a.
//
// Layout     The copy engine fills a ring of three tiles. The values pass through registers, where
//            they take their weights, and wgmma reads the keys from shared memory.
#pragma once

#include "recurrence/cuda/sequence_boxes.h"
#include "recurrence/cuda/state_sums.h"

namespace ssmc::cuda {
namespace mlstm {

template <class In>
struct BoxedTiles {
  static constexpr int ring = 3;
  struct Shared {
    Box<In> values[ring][tall / side], keys[ring];
    TileWeights weights[ring];
    Arrivals<ring> arrivals;
  };
  static constexpr int shared_bytes = bytes_of_boxes<Shared>;

  SequenceBoxes<In> keys, values;

  static SSMC_INLINE Shared &shared() { return shared_boxes<Shared>(); }
  static SSMC_INLINE TileWeights &weights(unsigned step) { return shared().weights[step % ring]; }
  static SSMC_INLINE const Box<In> &keys_of(unsigned step) { return shared().keys[step % ring]; }
  static SSMC_INLINE void init() { shared().arrivals.init(); }

  SSMC_INLINE void fetch(MlstmShape shape, const StatePlace &at, Index first, unsigned step) const {
    uint64_t *const barrier = shared().arrivals.of(step);
#pragma unroll 1
    for (int top = at.top; top < least<Index>(at.top + tall, shape.width); top += side)
      values.template fetch<threads>(shared().values[step % ring][top % tall / side], barrier,
                                     {top, first, 0, at.head, at.batch});
    keys.template fetch<threads>(shared().keys[step % ring], barrier,
                                 {at.left, first, 0, at.head, at.batch});
    shared().arrivals.close(step);
  }

  static SSMC_INLINE void await(int step) {
    sync_block();
    shared().arrivals.await(step);
  }

  /// See CopiedTiles.
  template <class Weigh>
  static SSMC_INLINE void add(float (&sums)[side / 8][4], unsigned step, int lines, Weigh weigh) {
    const int group = warpgroup_index();
    if (group * side >= lines)
      return;
    uint32_t x[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      shared().values[step % ring][group].template left<true>(x[i], 16 * i, warp_index() % 4 * 16);
      weigh(x[i], 16 * i);
    }
    add_products<true>(sums, x, &keys_of(step));
  }
};

} // namespace mlstm

template <bool Reverse, class In, class Out, class Gates>
Status hopper_states(const Launch &launch, MlstmShape shape, Sequence<const In> keys,
                     Sequence<const In> values, Sequence<const float> initial, Sequence<Out> states,
                     const Gates &gates) {
  mlstm::BoxedTiles<In> tiles;
  SSMC_TRY(tiles.keys.of_steps(launch, shape, keys, shape.depth));
  SSMC_TRY(tiles.values.of_steps(launch, shape, values, shape.width));
  return mlstm::start_states<Reverse, In>(launch, shape, tiles, initial, states, gates);
}

} // namespace ssmc::cuda
