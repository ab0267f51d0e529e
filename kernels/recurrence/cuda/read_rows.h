// What the two kernels that read an mLSTM's chunks share. For each chunk,
//   y = carried * (a state) + (weights * (a b^T)) c.
// In forward, a, b and c are the queries, keys and values, and `carried` is the state's weight at
// each step. The phases then run over each step's row of y, as those of reduce_rows do, while y is
// still on the chip.
//
// Ownership  A block has 64 steps of a row and all of their features, in registers. A warp has
//            strips of 16 steps. In the phases, 8 to 32 lanes share a step.
// Cost       The operands' and the stages' bytes; the tiles of a chunk meet in L2. For each step,
//            depth * width multiply-adds on tensor cores, and depth + width and one exponential
//            for each of (chunk + 64) / 2 others.
#pragma once

#include "recurrence/cuda/mlstm.h"
#include "reduction/cuda/reduce_rows.h"

namespace ssmc::cuda::mlstm {

/// A step's exponent is split into `high` and `low`, so that large ones still cancel exactly.
struct alignas(16) Step {
  float high, low, extra, carried;
};

/// Each warp's share of each step's two sums.
using StepSums = float[2][4][side];

/// The first step and the first column of a warp's row of 16 x 8 tiles.
struct Strip {
  int top, left;

  /// Those of a lane's value i.
  SSMC_INLINE int step(int i) const { return top + lane_index() / 4 + i / 2 % 2 * 8; }
  SSMC_INLINE int column(int i) const { return left + i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }
};

template <bool Keys, bool Reverse, int Width, class In, class Gates, class Finish, class... Phases>
struct ReadRows {
  static constexpr bool sums_ones = !Keys && !Reverse;
  static constexpr int sums_count = count_sums<Keys, Reverse>;
  static constexpr int team = least(Width / 8, int(warp_size));

  MlstmShape shape;
  Divisor tiles_in_row, heads, tiles_in_chunk;
  Sequence<const In> own, states;
  Gates gates;
  Finish finish;
  PhaseList<Phases...> phases;

  ReadRows(MlstmShape shape, Sequence<const In> own, Sequence<const In> states, const Gates &gates,
           const Finish &finish, const Phases &...phases)
      : shape(shape), tiles_in_row(ceil_div(shape.length, side)), heads(shape.heads),
        tiles_in_chunk(shape.chunk / side), own(own), states(states), gates(gates), finish(finish),
        phases(phases...) {}

  Index blocks() const { return shape.batch * shape.heads * tiles_in_row.value; }

  struct Place {
    Index row, batch, head, first;
    Index cut;                   ///< Whose state is read.
    Index first_source, sources; ///< The first step that gives to these, and the tiles of such.
  };

  /// Also describes the block's own steps.
  SSMC_INLINE Place locate(Index block, Step *targets) const {
    const auto [row, tile] = tiles_in_row.divide(block);
    const auto [batch, head] = heads.divide(row);
    const auto [chunk, before] = tiles_in_chunk.divide(tile);
    const Index after = least(tiles_in_chunk.value - before, tiles_in_row.value - tile);
    const Place at{row,
                   batch,
                   head,
                   tile * side,
                   chunk + Reverse,
                   (Reverse ? tile : tile - before) * side,
                   Reverse ? after : before + 1};
    describe_steps<true>(targets, at, at.first, from_cut<Reverse>(gates, shape, row, at.cut));
    return at;
  }

  SSMC_INLINE Index state_rows() const { return Keys ? shape.depth : shape.width; }
  /// A row of the state. Number `state_rows()` is that of `extra`.
  SSMC_INLINE const In *state_row(const Place &at, Index number) const {
    return address(states, at.batch, at.head, at.cut * (state_rows() + 1) + number);
  }

  template <bool Targets>
  SSMC_INLINE void describe_steps(Step *steps, const Place &at, Index first, double before) const {
    if (thread_index() >= side)
      return;
    const Gate gate = gate_at(gates, at.row, least(first + thread_index(), shape.length - 1));
    const double exponent =
        Targets ? to<Reverse>(gate.source, gate.level) : from<Reverse>(gate.source, gate.level);
    const auto high = float(exponent);
    store_as(steps + thread_index(), Step{high, abs(high) < INFINITY ? float(exponent - high) : 0,
                                          Targets == Reverse ? 1 : float(gate.extra),
                                          Targets ? exp(float(before + exponent)) : 0});
  }

  /// Calls visit(y, column) for this lane's values in one of its two rows of a strip.
  template <int Tiles, class Visit>
  SSMC_INLINE void for_row(float (&y)[Tiles][4], Strip strip, int row, Visit visit) const {
    strip.left = not_hoisted(strip.left);
#pragma unroll
    for (int j = 0; j < 2 * Tiles; ++j)
      if (const int column = strip.column(j / 2 * 4 + j % 2); column < shape.width)
        visit(y[j / 2][row * 2 + j % 2], column);
  }

  /// Adds `sum` over the four lanes of a row, and stores it as this warp's share.
  static SSMC_INLINE void share_sum(float *share, float sum) {
    sum = across_warp<Combine::Sum>(sum, 4);
    if (lane_index() % 4 == 0)
      store_as(share, sum);
  }

  /// Stores this warp's share of each step's dot product of `own` with y.
  template <int Tiles>
  SSMC_INLINE void share_products(const Place &at, float (&y)[Tiles][4], Strip strip,
                                  float *shares) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int t = not_hoisted(strip.step(2 * row));
      const In *mine = address(own, at.batch, at.head, least(at.first + t, shape.length - 1));
      float product = 0;
      for_row(y, strip, row, [&](float x, int column) { product += x * widen(mine[column]); });
      share_sum(shares + t, product);
    }
  }

  /// Turns the product with the state into its part of y.
  template <int Tiles>
  SSMC_INLINE void carry(const Place &at, float (&y)[Tiles][4], Strip strip,
                         const Step *targets) const {
    const In *last = state_row(at, state_rows());
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto step = load_as<Step>(targets + strip.step(2 * row));
      for_row(y, strip, row, [&](float &x, int column) {
        x = (Keys ? x + step.extra * widen(last[column]) : x) * step.carried;
      });
    }
  }

  /// Weighs and masks the scores for the tile from step `source`, and adds each row to `ones`.
  template <int Tiles>
  SSMC_INLINE void weigh(const Place &at, Index source, float (&scores)[Tiles][4], Strip strip,
                         const Step *targets, const Step *sources, float (&ones)[2]) const {
    strip = {not_hoisted(strip.top), not_hoisted(strip.left)};
    const int ahead = int(source - at.first), steps = steps_from(source);
#pragma unroll
    for (int i = 0; i < 4 * Tiles; ++i) {
      const int t = strip.step(i), s = strip.column(i);
      const auto taker = load_as<Step>(targets + t), giver = load_as<Step>(sources + s);
      float &score = scores[i / 4][i % 4];
      if constexpr (Keys)
        score += taker.extra * giver.extra;
      score *= exp((giver.high + taker.high) + (giver.low + taker.low));
      score = s < steps && (Reverse ? s + ahead >= t : s + ahead <= t) ? score : 0;
      ones[i / 2 % 2] += score;
    }
  }

  SSMC_INLINE int steps_from(Index first) const {
    return int(least<Index>(shape.length - first, side));
  }

  /// Whether so many columns of a tile of c, from `left`, are all finite. Each warp reads them all.
  template <int Columns, class Matrix>
  static SSMC_INLINE bool are_finite(const Matrix &c, int left) {
    // Adding one to an exponent of all ones carries into the sign's place.
    constexpr uint32_t exponents = is_bfloat<In> ? 0x7f807f80U : 0x7c007c00U;
    constexpr uint32_t ones = is_bfloat<In> ? 0x00800080U : 0x04000400U, signs = 0x80008000U;
    uint32_t carries = 0;
#pragma unroll 1
    for (int i = 0; i < side / 16 * Columns / 16; ++i) {
      uint32_t pairs[4];
      c.right(pairs, i % (side / 16) * 16, left + i / (side / 16) * 16);
#pragma unroll
      for (const uint32_t pair : pairs)
        carries |= (pair & exponents) + ones;
    }
    for (int mask = 1; mask < warp_size; mask *= 2)
      carries |= shuffle_xor(carries, mask);
    return (carries & signs) == 0;
  }

  /// Adds the diagonal tile's product step by step, skipping the masked scores. They are zero, and
  /// would give NaN when multiplied by a value that is not finite.
  template <int Tiles, class Matrix>
  SSMC_INLINE void add_by_steps(const Place &at, float (&y)[Tiles][4], Strip strip,
                                const SharedMatrix<In, side, side> &scores, const Matrix &c) const {
#pragma unroll 1
    for (int s = 0; s < steps_from(at.first); ++s)
#pragma unroll
      for (int row = 0; row < 2; ++row)
        if (const int t = strip.step(2 * row); Reverse ? s >= t : s <= t) {
          const float score = widen(load_as<In>(scores.place(t, s)));
          for_row(y, strip, row, [&](float &x, int column) {
            x += score * widen(load_as<In>(c.place(s, column)));
          });
        }
  }

  /// Runs the phases on the rows of y from the block's step `first`. Each sum has `Shares`.
  template <int Threads, int Shares, int Rows>
  SSMC_INLINE void finish_rows(const Place &at, int first,
                               const SharedMatrix<float, Rows, Width> &y,
                               const StepSums &sums) const {
#pragma unroll 1
    for (int line = thread_index() / team; line < Rows; line += Threads / team) {
      const int t = first + line;
      float known[((2 + Keys) + ... + Phases::outputs)] = {};
#pragma unroll
      for (int i = 0; i < least(sums_count, 2) * Shares; ++i)
        known[i / Shares] += load_as<float>(&sums[i / Shares][i % Shares][t]);
      if constexpr (Keys)
        known[1] -= known[0];
      run_phases<sums_count>(phases, at.row, at.first + t, y.at[line], known);
    }
  }

  template <int Before, int Count, class Phase, class... Rest>
  SSMC_INLINE void run_phases(const PhaseList<Phase, Rest...> &list, Index row, Index step,
                              const float *y, float (&known)[Count]) const {
    constexpr int count = Phase::outputs, run = Phase::width == 1 ? 2 : 4;
    const int width = step < shape.length ? int(shape.width) : 0;
    if constexpr (count > 0)
#pragma unroll
      for (int k = 0; k < count; ++k)
        known[Before + k] = identity<Phase::combine, float>();
#pragma unroll 1
    for (int column = thread_index() % team * run; column < width; column += team * run) {
      float elements[run];
      load_vector(elements, y + column);
      const auto in = [&](int k, int v) { return k == 0 ? elements[v] : known[most(k - 1, 0)]; };
      if constexpr (count > 0)
        call<run>(list.first, width - column, row, step, column, in, [&](int k, int, float x) {
          known[Before + k] = combine<Phase::combine>(known[Before + k], x);
        });
      else
        call<run>(list.first, width - column, row, step, column, in, Nothing{});
    }
    if constexpr (count > 0)
#pragma unroll
      for (int k = 0; k < count; ++k)
        known[Before + k] = across_warp<Phase::combine>(known[Before + k], team);
    if constexpr (sizeof...(Rest) > 0)
      run_phases<Before + count>(list.rest, row, step, y, known);
    else if (width > 0 && thread_index() % team == 0)
      finish(
          Run<1>{1}, row, step, Index(0), [&](int k, int) { return known[most(k - 1, 0)]; },
          Nothing{});
  }
};

} // namespace ssmc::cuda::mlstm
