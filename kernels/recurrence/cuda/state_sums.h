// The state of an mLSTM at each boundary between chunks. For each tile of 64 steps,
//   state += (weights [values, extra])^T keys,   after state *= decay at the start of a chunk.
//
// Ownership  A block has 128 x 64 of a row's state, in registers, and a warp 16 x 64 of that. In
//            the topmost blocks, four warps also have 16 values each of the row of `extra`. If such
//            blocks leave most of the chip idle, the sequence is cut into segments. A first launch
//            then gives what each segment adds, and a second starts each from the earlier ones.
// Cost       The states' bytes. Keys are read once for each 128 values, and values once for each 64
//            keys, mostly from L2. A step costs one tensor-core multiply-add per state element.
//            Segments double all but the first.
#pragma once

#include "recurrence/cuda/mlstm.h"

namespace ssmc::cuda::mlstm {

constexpr int tall = 128;

/// A block's part of the state.
struct StatePlace {
  Index row, batch, head;
  int top, left;
};

struct TileWeights {
  alignas(8) float weights[side], extras[side];
  float decay;
};

/// `Tiles` brings the keys and values to shared memory, through `ring` slots, and multiplies them.
template <bool Reverse, class In, class Out, class Gates, class Tiles>
struct States {
  static constexpr int threads = mlstm::threads, resident = 2, shared_bytes = Tiles::shared_bytes;
  using Place = StatePlace;

  struct Sums {
    float main[side / 8][4], extra[2][4];
    float decay; ///< The product of those so far.
  };
  static constexpr int count_sums = sizeof(Sums) / sizeof(float);

  Tiles operands;
  MlstmShape shape;
  Divisor across, down, heads, tiles_in_chunk, segments;
  Index segment_tiles;
  Sequence<const float> initial;
  Sequence<Out> states;
  Gates gates;
  float *added;     ///< Each segment's sums: [part of a state][segment][count_sums][threads].
  bool only_adding; ///< Whether this is the launch that gives those.

  SSMC_INLINE void operator()(Index block) const {
    const auto [part, segment] = segments.divide(block);
    const auto [rest, left] = across.divide(part);
    const auto [row, top] = down.divide(rest);
    const auto [batch, head] = heads.divide(row);
    const Place at{row, batch, head, int(top) * tall, int(left) * side};
    const Index tiles = ceil_div(shape.length, side), first = segment * segment_tiles;
    const int count = int(least(segment_tiles, tiles - first));
    const bool is_last = first + count == tiles;
    if (only_adding && is_last)
      return;
    const auto fetch_step = [&](int step) {
      if (step < count)
        fetch(at, Reverse ? tiles - 1 - first - step : first + step, step);
    };
    Tiles::init();
    for (int step = 0; step < Tiles::ring - 1; ++step)
      fetch_step(step);

    Sums sums{.main = {}, .extra = {}, .decay = 1};
    if (!only_adding)
      start_sums(at, sums, block - segment, block);
#pragma unroll 1
    for (int step = 0;; ++step) {
      const Index edge = Reverse ? tiles - first - step : first + step; // In tiles.
      const auto [cut, past] = tiles_in_chunk.divide(edge);
      const bool at_cut = past == 0 || edge == tiles;
      if (at_cut && !only_adding && (step < count || is_last))
        store_state(at, sums, cut + (past > 0));
      if (step == count)
        break;
      Tiles::await(step);
      fetch_step(step + Tiles::ring - 1);
      add(at, sums, step, at_cut);
    }
    if (only_adding) {
      for_sums(sums, [&](int i, float sum) { *added_by(block, i) = sum; });
      *added_by(block, count_sums - 1) = sums.decay;
    }
  }

  SSMC_INLINE float *added_by(Index block, int i) const {
    return added + (block * count_sums + i) * threads + thread_index();
  }

  template <class Visit>
  static SSMC_INLINE void for_sums(Sums &sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < count_sums - 1; ++i)
      visit(i, i < side / 2 ? sums.main[i / 4][i % 4] : sums.extra[i / 4 % 2][i % 4]);
  }

  /// Takes the initial state through the segments of the blocks from `first` up to `stop`.
  SSMC_INLINE void start_sums(const Place &at, Sums &sums, Index first, Index stop) const {
    for_pairs(at, sums, [&](float *pair, int line, int column, bool both) {
      const float *from = address(initial, at.batch, at.head, line) + column;
      pair[0] = from[0];
      pair[1] = both ? from[1] : 0;
    });
#pragma unroll 1
    for (Index block = first; block < stop; ++block) {
      const float decay = *added_by(block, count_sums - 1);
      for_sums(sums, [&](int i, float &sum) { sum = sum * decay + *added_by(block, i); });
    }
  }

  static SSMC_INLINE bool has_extra(const Place &at) { return at.top == 0 && warp_index() < 4; }

  SSMC_INLINE void fetch(const Place &at, Index number, int step) const {
    const Index first = number * side, steps = shape.length - first;
    operands.fetch(shape, at, first, step);
    TileWeights &tile = Tiles::weights(step);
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

  SSMC_INLINE void add(const Place &at, Sums &sums, int step, bool decays) const {
    const TileWeights &tile = Tiles::weights(step);
    const float decay = decays ? load_as<float>(&tile.decay) : 1;
    sums.decay *= decay;
    for_sums(sums, [&](int, float &sum) { sum *= decay; });
    const auto pair_of = [&](const float *all, int s, int i) {
      return load_as<Complex<float>>(all + s + i / 2 * 8 + lane_index() % 4 * 2);
    };
    Tiles::add(sums.main, step, int(shape.width) - at.top, [&](uint32_t (&x)[4], int s) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Complex<float> weights = pair_of(tile.weights, s, i);
        x[i] = round_pair<is_bfloat<In>>(widen(In{uint16_t(x[i])}) * weights.re,
                                         widen(In{uint16_t(x[i] >> 16)}) * weights.im);
      }
    });
    if (!has_extra(at))
      return;
#pragma unroll
    for (int s = 0; s < side; s += 16) { // All 16 rows of this product are the same.
      uint32_t x[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Complex<float> extras = pair_of(tile.extras, s, i);
        x[i] = round_pair<is_bfloat<In>>(extras.re, extras.im);
      }
      multiply(sums.extra, x, Tiles::keys_of(step), s, warp_index() * 16);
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

template <bool Reverse, class In, class Out, class Gates, class Tiles>
Status start_states(const Launch &launch, MlstmShape shape, const Tiles &operands,
                    Sequence<const float> initial, Sequence<Out> states, const Gates &gates) {
  using Kernel = States<Reverse, In, Out, Gates, Tiles>;
  const Index across = ceil_div(shape.depth, side), down = ceil_div(shape.width, tall);
  const Index parts = shape.batch * shape.heads * down * across;
  const Index tiles = ceil_div(shape.length, side);

  // Two launches take the time of two segments, so fewer than four gain too little.
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Index wanted =
      least<Index>(least(Kernel::resident * multiprocessors / parts, tiles / 2), 16);
  const Index segment_tiles = wanted < 4 ? tiles : ceil_div(tiles, wanted);
  const Index segments = ceil_div(tiles, segment_tiles), blocks = parts * segments;

  Workspace workspace(launch);
  float *const added =
      workspace.take<float>(segments > 1 ? blocks * Kernel::count_sums * threads : 0);
  Kernel kernel{operands, shape,         across,  down,   shape.heads, shape.chunk / side,
                segments, segment_tiles, initial, states, gates,       added,
                true};
  if (segments > 1)
    SSMC_TRY(start(launch, blocks, kernel));
  kernel.only_adding = false;
  return start(launch, blocks, kernel);
}

} // namespace ssmc::cuda::mlstm
