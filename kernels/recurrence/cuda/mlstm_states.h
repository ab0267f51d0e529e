// mlstm_states: the state of an mLSTM at each boundary between chunks. For each tile of 64 steps,
//   state += (weights [values, extra])^T keys,   after state *= decay at the start of a chunk.
//
// Layout     Two tiles of keys, values and weights are in shared memory, one of them still loading.
// Ownership  A block has 128 x 64 of a row's state, in registers, and a warp 16 x 64 of that. In
//            the topmost blocks, four warps also have 16 values each of the row of `extra`.
// Cost       The states' bytes. Keys are read once for each 128 values, and values once for each 64
//            keys, mostly from L2. A step costs one tensor-core multiply-add per state element.
#pragma once

#include "recurrence/cuda/mlstm.h"

namespace ssmc::cuda {
namespace mlstm {

template <bool Reverse, class In, class Out, class Gates>
struct States {
  static constexpr int tall = 128;
  struct Tile {
    SharedMatrix<In, side, tall> values;
    SharedMatrix<In, side, side> keys;
    alignas(8) float weights[side], extras[side];
    float decay;
  };
  static constexpr int threads = mlstm::threads, resident = 2, shared_bytes = 2 * sizeof(Tile);

  MlstmShape shape;
  Divisor across, down, heads, tiles_in_chunk;
  Sequence<const In> keys, values;
  Sequence<const float> initial;
  Sequence<Out> states;
  Gates gates;

  struct Place {
    Index row, batch, head;
    int top, left;
  };
  struct Sums {
    float main[side / 8][4], extra[2][4];
  };

  SSMC_INLINE void operator()(Index block) const {
    const auto [rest, left] = across.divide(block);
    const auto [row, top] = down.divide(rest);
    const auto [batch, head] = heads.divide(row);
    const Place at{row, batch, head, int(top) * tall, int(left) * side};
    const Index tiles = ceil_div(shape.length, side);
    const auto tile_number = [&](Index done) { return Reverse ? tiles - 1 - done : done; };
    fetch(at, tile_number(0), shared_memory<Tile>()[0]);

    Sums sums{};
    for_pairs(at, sums, [&](float *pair, int line, int column, bool both) {
      const float *from = address(initial, batch, head, line) + column;
      pair[0] = from[0];
      pair[1] = both ? from[1] : 0;
    });
#pragma unroll 1
    for (Index done = 0;; ++done) {
      const Index edge = Reverse ? tiles - done : done; // In tiles.
      const auto [cut, past] = tiles_in_chunk.divide(edge);
      const bool at_cut = past == 0 || edge == tiles;
      if (at_cut)
        store_state(at, sums, cut + (past > 0));
      if (done == tiles)
        return;
      wait_copies<0>();
      sync_block();
      if (done + 1 < tiles)
        fetch(at, tile_number(done + 1), shared_memory<Tile>()[(done + 1) % 2]);
      add(at, sums, shared_memory<Tile>()[done % 2], at_cut);
    }
  }

  static SSMC_INLINE bool has_extra(const Place &at) { return at.top == 0 && warp_index() < 4; }

  SSMC_INLINE void fetch(const Place &at, Index number, Tile &tile) const {
    const Index first = number * side, steps = shape.length - first;
    fill<side>(tile.values, address(values, at.batch, at.head, first) + at.top, values.step, steps,
               shape.width - at.top);
    fill<side>(tile.keys, address(keys, at.batch, at.head, first) + at.left, keys.step, steps,
               shape.depth - at.left);
    commit_copies();
    // The last two warps compute the weights, since they have no part in the row of `extra`.
    const int s = thread_index() - (threads - side);
    if (s < 0)
      return;
    const Index chunk = tiles_in_chunk.divide(number).quotient;
    const double after = from_cut<Reverse>(gates, shape, at.row, chunk + !Reverse);
    const Gate gate = gate_at(gates, at.row, first + least<Index>(s, steps - 1));
    const float weight = s < steps ? exp(float(from<Reverse>(gate.source, gate.level) - after)) : 0;
    store_as(tile.weights + s, weight);
    store_as(tile.extras + s, weight * float(gate.extra));
    if (s == 0)
      store_as(&tile.decay,
               exp(float(from_cut<Reverse>(gates, shape, at.row, chunk + Reverse) - after)));
  }

  SSMC_INLINE void add(const Place &at, Sums &sums, const Tile &tile, bool decays) const {
    const float decay = decays ? load_as<float>(&tile.decay) : 1;
#pragma unroll
    for (int i = 0; i < side / 2; ++i) {
      sums.main[i / 4][i % 4] *= decay;
      if (i < 8)
        sums.extra[i / 4][i % 4] *= decay;
    }
#pragma unroll
    for (int s = 0; s < side; s += 16) {
      const auto pair_of = [&](const float *all, int i) {
        return load_as<Complex<float>>(all + s + i / 2 * 8 + lane_index() % 4 * 2);
      };
      uint32_t x[4];
      if (at.top + warp_index() * 16 < shape.width) {
        tile.values.template left<true>(x, s, warp_index() * 16);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Complex<float> weights = pair_of(tile.weights, i);
          x[i] = round_pair<is_bfloat<In>>(widen(In{uint16_t(x[i])}) * weights.re,
                                           widen(In{uint16_t(x[i] >> 16)}) * weights.im);
        }
        multiply(sums.main, x, tile.keys, s, 0);
      }
      if (has_extra(at)) { // All 16 rows of this product are the same.
#pragma unroll
        for (int i = 0; i < 4; ++i)
          x[i] = round_pair<is_bfloat<In>>(pair_of(tile.extras, i).re, pair_of(tile.extras, i).im);
        multiply(sums.extra, x, tile.keys, s, warp_index() * 16);
      }
    }
  }

  /// Calls visit(pair, line, column, pair is whole) for each of this thread's pairs of the state.
  template <class Visit>
  SSMC_INLINE void for_pairs(const Place &at, Sums &sums, Visit visit) const {
    const int top = not_hoisted(at.top + warp_index() * 16 + lane_index() / 4);
    const int left = not_hoisted(at.left + lane_index() % 4 * 2), depth = int(shape.depth);
#pragma unroll
    for (int i = 0; i < side / 4; ++i)
      if (const int line = top + i % 2 * 8, column = left + i / 2 * 8;
          line < shape.width && column < depth)
        visit(&sums.main[i / 2][i % 2 * 2], line, column, column + 1 < depth);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (const int column = left + warp_index() * 16 + i * 8;
          has_extra(at) && lane_index() < 4 && column < depth)
        visit(sums.extra[i], int(shape.width), column, column + 1 < depth);
  }

  SSMC_INLINE void store_state(const Place &at, Sums &sums, Index cut) const {
    Out *const state = address(states, at.batch, at.head, cut * (shape.width + 1));
    for_pairs(at, sums, [&](const float *pair, int line, int column, bool both) {
      auto writer = write(Run<2>{both ? 2 : 1}, state + line * states.step + column);
      writer.set(0, pair[0]);
      writer.set(1, pair[1]);
      writer.finish();
    });
  }
};

} // namespace mlstm

/// A chunk is a multiple of 64 steps.
template <bool Reverse, class In, class Out, class Gates>
Status mlstm_states(const Launch &launch, MlstmShape shape, Sequence<const In> keys,
                    Sequence<const In> values, Sequence<const float> initial, Sequence<Out> states,
                    const Gates &gates) {
  using Kernel = mlstm::States<Reverse, In, Out, Gates>;
  const Index across = ceil_div(shape.depth, mlstm::side),
              down = ceil_div(shape.width, Kernel::tall);
  return start(launch, shape.batch * shape.heads * down * across,
               Kernel{shape, across, down, shape.heads, shape.chunk / mlstm::side, keys, values,
                      initial, states, gates});
}

} // namespace ssmc::cuda
