// mlstm_read: y = carried * (a state) + (weights * (a b^T)) c for each chunk. In forward, a, b and
// c are the queries, keys and values, and `carried` is the state's weight at each step. The phases
// then run over each step's row of y, as those of reduce_rows do, while y is still on the chip.
//
// Layout     Shared memory has 64 features of a and of b at a time. The rounded scores take b's
//            place. One more area holds in turn the state's slabs, the tiles of c, and rows of y.
// Ownership  A block has 64 steps of a row and all of their features, in registers; a warp has 32
//            steps and a quarter of the features. In the phases, 8 to 32 lanes share a step.
// Cost       The operands' and the stages' bytes; the tiles of a chunk meet in L2. For each step,
//            depth * width multiply-adds on tensor cores, and depth + width and one exponential
//            for each of (chunk + 64) / 2 others.
#pragma once

#include "recurrence/cuda/mlstm.h"
#include "reduction/cuda/reduce_rows.h"

namespace ssmc::cuda {
namespace mlstm {

/// A step's exponent is split into `high` and `low`, so that large ones still cancel exactly.
struct alignas(16) Step {
  float high, low, extra, carried;
};

template <bool Keys, bool Reverse, int Width, class In, class Gates, class Finish, class... Phases>
struct Read {
  static constexpr bool sums_ones = !Keys && !Reverse;
  static constexpr int sums_count = count_sums<Keys, Reverse>;
  static constexpr int tiles = Width / 32, team = least(Width / 8, int(warp_size));
  struct Shared {
    union {
      SharedMatrix<In, side, Width> wide;
      SharedMatrix<In, Width, side> tall;
      SharedMatrix<float, side / 2, Width> rows;
    };
    SharedMatrix<In, side, side> a, b;
    Step targets[side], sources[side];
    float sums[2][4][side]; ///< Each warp's share of each step's sums.
  };
  static constexpr int threads = mlstm::threads, resident = Width <= 128 ? 2 : 1;
  static constexpr int shared_bytes = sizeof(Shared);

  MlstmShape shape;
  Divisor tiles_in_row, heads, tiles_in_chunk;
  Sequence<const In> a, b, c, own, states;
  Gates gates;
  Finish finish;
  PhaseList<Phases...> phases;

  struct Place {
    Index row, batch, head, first;
  };
  struct Sums {
    float y[2][tiles][4];
    float ones[2]; ///< A share of the sums of two rows of the scores.
  };

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }
  /// The corners of this warp's part of y, and of the scores.
  static SSMC_INLINE int y_top(int half) { return half * 32 + warp_index() % 2 * 16; }
  static SSMC_INLINE int y_left() { return warp_index() / 2 * (Width / 4); }
  static SSMC_INLINE int scores_top() { return warp_index() % 4 * 16; }
  static SSMC_INLINE int scores_left() { return warp_index() / 4 * 32; }
  /// The row and the column of a lane's value i, within a row of 16 x 8 tiles.
  static SSMC_INLINE int down(int i) { return lane_index() / 4 + i / 2 % 2 * 8; }
  static SSMC_INLINE int along(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, tile] = tiles_in_row.divide(block);
    const auto [batch, head] = heads.divide(row);
    const Place at{row, batch, head, tile * side};
    const Index chunk = tiles_in_chunk.divide(tile).quotient, start = chunk * shape.chunk;
    const double before = from_cut<Reverse>(gates, shape, row, chunk + Reverse);
    describe_steps<true>(shared().targets, at, at.first, before);

    Sums sums{};
    read_state(at, chunk + Reverse, sums);
    const Index end = Reverse ? least(start + shape.chunk, shape.length) : at.first + 1;
#pragma unroll 1
    for (Index source = Reverse ? at.first : start; source < end; source += side)
      read_tile(at, source, sums);
    finish_rows(at, sums);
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

  SSMC_INLINE void fill_features(SharedMatrix<In, side, side> &to, Sequence<const In> x,
                                 const Place &at, Index first, int feature) const {
    fill<side>(to, address(x, at.batch, at.head, first) + feature, x.step, shape.length - first,
               shape.depth - feature);
  }

  /// y += left right, over the first `depth` of at most 64 terms.
  template <bool Transposed, class Right>
  static SSMC_INLINE void add_product(Sums &sums, const SharedMatrix<In, side, side> &left,
                                      const Right &right, Index depth) {
#pragma unroll 1
    for (int k = 0; k < least<Index>(depth, side); k += 16) {
      uint32_t x[2][4], z[4];
      left.left(x[0], y_top(0), k);
      left.left(x[1], y_top(1), k);
#pragma unroll
      for (int j = 0; j < tiles; j += 2) {
        const int column = y_left() + 8 * j;
        right.template right<Transposed>(z, Transposed ? column : k, Transposed ? k : column);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma<is_bfloat<In>>(sums.y[i / 2][j + i % 2], x[i / 2], z[i % 2 * 2], z[i % 2 * 2 + 1]);
      }
    }
  }

  /// scores += a b^T, for this warp's rows of a and the rows of b from `first`.
  template <int Tiles>
  static SSMC_INLINE void add_scores(float (&scores)[Tiles][4], int first, Index depth) {
#pragma unroll 1
    for (int k = 0; k < least<Index>(depth, side); k += 16) {
      uint32_t x[4];
      shared().a.left(x, scores_top(), k);
      multiply<true>(scores, x, shared().b, k, first);
    }
  }

  /// Calls visit(y, column) for this lane's values in one of its four rows.
  template <class Visit>
  SSMC_INLINE void for_row(Sums &sums, int row, Visit visit) const {
    const int left = not_hoisted(y_left());
#pragma unroll
    for (int j = 0; j < 2 * tiles; ++j)
      if (const int column = left + along(j / 2 * 4 + j % 2); column < shape.width)
        visit(sums.y[row / 2][j / 2][row % 2 * 2 + j % 2], column);
  }

  /// Adds `sum` over the four lanes of a row, and stores this warp's share of the step's sum.
  static SSMC_INLINE void share_sum(int which, int share, int t, float sum) {
    sum = across_warp<Combine::Sum>(sum, 4);
    if (lane_index() % 4 == 0)
      store_as(&shared().sums[which][share][t], sum);
  }

  /// Stores this warp's share of each step's dot product of `own` with the current y.
  SSMC_INLINE void share_products(const Place &at, Sums &sums, int which) const {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const int t = not_hoisted(y_top(row / 2) + down(2 * row));
      const In *mine = address(own, at.batch, at.head, least(at.first + t, shape.length - 1));
      float product = 0;
      for_row(sums, row, [&](float y, int column) { product += y * widen(mine[column]); });
      share_sum(which, warp_index() / 2, t, product);
    }
  }

  SSMC_INLINE void read_state(const Place &at, Index cut, Sums &sums) const {
    const Index height = Keys ? shape.depth : shape.width;
    const In *state = address(states, at.batch, at.head, cut * (height + 1));
    const In *last = state + height * states.step;
    float ones[2][4] = {};
#pragma unroll 1
    for (int feature = 0; feature < shape.depth; feature += side) {
      const Index left = shape.depth - feature;
      sync_block();
      fill_features(shared().a, a, at, at.first, feature);
      if constexpr (Keys)
        fill<side>(shared().wide, state + feature * states.step, states.step, left, shape.width);
      else
        fill<Width>(shared().tall, state + feature, states.step, shape.width, left);
      if constexpr (sums_ones)
        fill<16>(shared().b, last + feature, 0, 1, left);
      commit_copies();
      wait_copies<0>();
      sync_block();
      if constexpr (Keys)
        add_product<false>(sums, shared().a, shared().wide, left);
      else
        add_product<true>(sums, shared().a, shared().tall, left);
      if (sums_ones && scores_left() == 0)
        add_scores(ones, 0, left);
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const auto step = load_as<Step>(shared().targets + y_top(row / 2) + down(2 * row));
      for_row(sums, row, [&](float &y, int column) {
        y = (Keys ? y + step.extra * widen(last[column]) : y) * step.carried;
      });
    }
    if constexpr (Keys)
      share_products(at, sums, 0);
#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      sums.ones[row] =
          lane_index() % 4 != 0
              ? 0
              : ones[0][2 * row] *
                    load_as<Step>(shared().targets + scores_top() + down(2 * row)).carried;
  }

  SSMC_INLINE void read_tile(const Place &at, Index source, Sums &sums) const {
    float scores[4][4] = {};
#pragma unroll 1
    for (int feature = 0; feature < shape.depth; feature += side) {
      sync_block();
      if (shape.depth > side)
        fill_features(shared().a, a, at, at.first, feature);
      fill_features(shared().b, b, at, source, feature);
      commit_copies();
      if (feature + side >= shape.depth) {
        fill<side>(shared().wide, address(c, at.batch, at.head, source), c.step,
                   shape.length - source, shape.width);
        describe_steps<false>(shared().sources, at, source, 0);
      }
      commit_copies();
      wait_copies<1>();
      sync_block();
      add_scores(scores, scores_left(), shape.depth - feature);
    }
    const int top = not_hoisted(scores_top()), left = not_hoisted(scores_left());
    const int ahead = int(source - at.first),
              steps = int(least<Index>(shape.length - source, side));
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int t = top + down(i), s = left + along(i);
      const auto taker = load_as<Step>(shared().targets + t),
                 giver = load_as<Step>(shared().sources + s);
      float &score = scores[i / 4][i % 4];
      if constexpr (Keys)
        score += taker.extra * giver.extra;
      score *= exp((giver.high + taker.high) + (giver.low + taker.low));
      score = s < steps && (Reverse ? s + ahead >= t : s + ahead <= t) ? score : 0;
      sums.ones[i / 2 % 2] += score;
    }
    sync_block();
    shared().b.put(scores, scores_top(), scores_left());
    wait_copies<0>();
    sync_block();
    if (ahead == 0 && !values_are_finite())
      add_by_steps(sums, steps);
    else
      add_product<false>(sums, shared().b, shared().wide, steps);
  }

  /// Whether this warp's columns of the tile of c are all finite.
  static SSMC_INLINE bool values_are_finite() {
    // Adding one to an exponent of all ones carries into the sign's place.
    constexpr uint32_t exponents = is_bfloat<In> ? 0x7f807f80U : 0x7c007c00U;
    constexpr uint32_t ones = is_bfloat<In> ? 0x00800080U : 0x04000400U, signs = 0x80008000U;
    uint32_t carries = 0;
#pragma unroll 1
    for (int i = 0; i < side / 16 * tiles / 2; ++i) {
      uint32_t pairs[4];
      shared().wide.right(pairs, i % (side / 16) * 16, y_left() + i / (side / 16) * 16);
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
  SSMC_INLINE void add_by_steps(Sums &sums, int steps) const {
#pragma unroll 1
    for (int s = 0; s < steps; ++s)
#pragma unroll
      for (int row = 0; row < 4; ++row)
        if (const int t = y_top(row / 2) + down(2 * row); Reverse ? s >= t : s <= t) {
          const float score = widen(load_as<In>(&shared().b.at[t][s]));
          for_row(sums, row, [&](float &y, int column) {
            y += score * widen(load_as<In>(&shared().wide.at[s][column]));
          });
        }
  }

  SSMC_INLINE void finish_rows(const Place &at, Sums &sums) const {
#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      share_sum(0, scores_left() / 32, scores_top() + down(2 * row), sums.ones[row]);
    if constexpr (Keys)
      share_products(at, sums, 1);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      sync_block();
      shared().rows.put(sums.y[0], y_top(0), y_left());
#pragma unroll
      for (int i = 0; i < 4 * tiles; ++i)
        sums.y[0][i / 4][i % 4] = sums.y[1][i / 4][i % 4];
      sync_block();
#pragma unroll 1
      for (int line = thread_index() / team; line < side / 2; line += threads / team) {
        const int t = half * 32 + line;
        float known[((2 + Keys) + ... + Phases::outputs)] = {};
#pragma unroll
        for (int i = 0; i < (Keys ? 8 : 2 * sums_count); ++i)
          known[i / 4] += load_as<float>(&shared().sums[i / 4][i % 4][t]);
        if constexpr (Keys)
          known[1] -= known[0];
        run_phases<sums_count>(phases, at.row, at.first + t, shared().rows.at[line], known);
      }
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

} // namespace mlstm

/// A chunk is a multiple of 64 steps. `Width` is a power of two from 64 to 512, and >= shape.width.
template <bool Keys, bool Reverse, int Width, class In, class Gates, class Finish, class... Phases>
Status mlstm_read(const Launch &launch, MlstmShape shape, Sequence<const In> a,
                  Sequence<const In> b, Sequence<const In> c, Sequence<const In> own,
                  Sequence<const In> states, const Gates &gates, const Finish &finish,
                  const Phases &...phases) {
  const Index tiles = ceil_div(shape.length, mlstm::side);
  using Kernel = mlstm::Read<Keys, Reverse, Width, In, Gates, Finish, Phases...>;
  return start(launch, shape.batch * shape.heads * tiles,
               Kernel{shape, tiles, shape.heads, shape.chunk / mlstm::side, a, b, c, own, states,
                      gates, finish, PhaseList<Phases...>(phases...)});
}

} // namespace ssmc::cuda
