// matrix_scan_backward: the gradients of matrix_scan, whose arguments common/matrix_scan.h
// describes. With G the cotangent of S' and u = v - erase^T S, each step, from the last, does
//   G += q dy^T,   dq = S' dy,   dk = G u,   dv = G^T k,   dD = G * S,   derase = -S dv,
//   G = D * G - erase dv^T.
// The states are computed again. A pass from a chunk's checkpoint finds the state before each tile.
// Then each tile runs forward, keeping all its states in registers, and back.
//
// Layout     A tile of up to 8 steps, as in matrix_steps.h. The sums over columns form a line for
//            each step: dq, dk, derase, and ddecay unless there are rates. Each warp leaves its
//            lines in shared memory. If a row has several groups of columns, each leaves its lines
//            in the workspace, and a second launch adds them in a fixed order. To keep those within
//            the budget, the sequence is taken in slabs, from the last to the first.
// Ownership  A block has a group of columns of one row, for a slab or for one segment of it.
// Cost       The operands' and the gradients' bytes, and each group's lines written and read once.
//            An element of the state takes about 30 instructions a step. With rates, up to three
//            are exponentials.
#pragma once

#include "pointwise/cuda/map.h"
#include "scan/cuda/matrix_segments.h"

namespace ssmc::cuda {
namespace matrix {

/// The gradients that are sums over all columns.
template <class R>
struct KeyGradients {
  using X = typename R::Feature;
  using T = typename R::Real;
  /// Where each starts in a line. The decay of a head takes a run of four, to keep lines aligned.
  static constexpr int q_at = 0, k_at = R::keys, erase_at = 2 * R::keys;
  static constexpr int decay_at = (2 + R::erases) * R::keys;
  static constexpr int line = decay_at + (R::has_rates ? 0 : most(R::decays, 4));

  Sequence<X> dq, dk, derase;
  Sequence<typename R::GivenDecay> ddecay;
  int keys;

  /// Stores the run that starts at `place` in the line of step t.
  SSMC_INLINE void store(Index batch, Index head, Index t, int place, const T (&x)[4]) const {
    const int key = place % R::keys;
    if (place < k_at)
      write_run(address(dq, batch, head, t) + key, x, keys - key);
    else if (place < erase_at)
      write_run(address(dk, batch, head, t) + key, x, keys - key);
    else if (R::erases && place < decay_at)
      write_run(address(derase, batch, head, t) + key, x, keys - key);
    else if constexpr (!R::has_rates)
      write_run(address(ddecay, batch, head, t) + key, x, R::mode == Decay::Head ? 1 : keys - key);
  }

  /// The sum of `count` runs that lie `stride` apart.
  static SSMC_INLINE void add_runs(T (&sum)[4], const T *first, Index count, Index stride) {
    load_vector(sum, first);
#pragma unroll 4
    for (Index i = 1; i < count; ++i) {
      T term[4];
      load_vector(term, first + i * stride);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sum[j] += term[j];
    }
  }
};

/// The groups' lines for one slab, as [row][group][step][line]. It is also the stage for `map` that
/// adds them.
template <class R>
struct GroupLines {
  using T = typename R::Real;
  static constexpr int width = 4, line = KeyGradients<R>::line;
  KeyGradients<R> gradients;
  Divisor heads;
  Index groups, first, steps;
  T *data;

  SSMC_INLINE T *at(Index row, Index group, Index t) const {
    return data + ((row * groups + group) * steps + t - first) * line;
  }

  SSMC_INLINE void operator()(Run<width>, Index row, Index step, Index place, Nothing,
                              Nothing) const {
    const auto [batch, head] = heads.divide(row);
    T sum[4];
    KeyGradients<R>::add_runs(sum, at(row, 0, first + step) + place, groups, steps * line);
    gradients.store(batch, head, first + step, int(place), sum);
  }
};

/// A stage for `map` that adds the rates' gradients over the batch and the segments.
template <class T>
struct AddRates {
  static constexpr int width = 1;
  Sequence<T> parts, drates;
  Index count;

  SSMC_INLINE void operator()(Run<width>, Index head, Index key, Index column, Nothing,
                              Nothing) const {
    double sum = 0;
    for (Index part = 0; part < count; ++part)
      sum += address(parts, part, head, key)[column];
    address(drates, 0, head, key)[column] = T(sum);
  }
};

template <class R>
struct Backward {
  using X = typename R::Feature;
  using T = typename R::Real;
  using Patch = typename R::Patch;
  using Gradients = KeyGradients<R>;
  static constexpr int rows = R::rows, columns = R::columns, line = Gradients::line;
  /// A tile's states take 64 registers, and its lines at most about 32 KB.
  static constexpr int steps = most(1, least(64 / (rows * columns), 512 / R::keys) / R::words);
  using Tile = typename R::template Tile<steps>;
  struct Shared {
    Tile tile;
    typename Tile::KeyLines q;
    typename Tile::ValueLines dy, dv, ddecay;
    Lines<T, steps, line> lines[warps];
  };
  static constexpr int threads = matrix::threads, resident = 2, shared_bytes = sizeof(Shared);

  Division division;
  typename R::Operands operands;
  Sequence<const X> q, dy;
  Sequence<const T> checkpoints, after; ///< `after` and `before` are G at the ends of the slab.
  Sequence<T> before;
  Sequence<X> dv;
  GroupLines<R> lines;
  Sequence<T> rate_parts; ///< With a batch index for each pair of a segment and a batch.
  const T *summaries;
  T *tile_states;
  Index tiles_in_chunk;

  /// A step's operands, with those that only backward reads.
  struct Step {
    typename R::Step forward;
    T q[rows], dy[columns];
  };

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }

  SSMC_INLINE void operator()(Index block) const {
    const Place at = division.place(block, R::width);
    const int keys = int(division.shape.keys);
    const Patch rates = operands.scaled_rates(at, keys);
    Patch cotangent, drates{};
    cotangent.load(after, at, keys);
    pass_segments<R, true>(cotangent, division, at, block, summaries);
    if (at.first < at.end)
      run_segment(at, block, cotangent, rates, drates);
    if (at.segment == 0)
      cotangent.store(before, at, keys);
    if constexpr (R::has_rates) {
      Place part = at;
      part.batch += at.segment * division.shape.batch;
      Patch earlier{};
      if (division.end_chunk * division.shape.chunk < division.shape.length)
        earlier.load(read_only(rate_parts), part, keys);
      R::for_patch([&](int r, int c) { drates.at[r][c] += earlier.at[r][c]; });
      drates.store(rate_parts, part, keys);
    }
  }

  /// A chunk of n tiles takes 2 n - 1 visits: up to its last tile, and back down to its first.
  struct Visit {
    Index chunk, t;
    int tile, count;
    bool returning; ///< Whether this visit computes the tile's gradients.
  };

  SSMC_INLINE Visit visit(const Place &at, Index chunk, int tile, bool returning) const {
    const Index t = chunk * division.shape.chunk + Index(tile) * steps;
    const Index left = least((chunk + 1) * division.shape.chunk, at.end) - t;
    return {chunk, t, tile, chunk < at.first_chunk ? 0 : int(least<Index>(left, steps)),
            returning || left <= steps};
  }

  SSMC_INLINE Visit following(const Place &at, const Visit &now) const {
    if (now.returning && now.tile == 0)
      return visit(at, now.chunk - 1, 0, false);
    return visit(at, now.chunk, now.returning ? now.tile - 1 : now.tile + 1, now.returning);
  }

  SSMC_INLINE void run_segment(const Place &at, Index block, Patch &cotangent, const Patch &rates,
                               Patch &drates) const {
    const int keys = int(division.shape.keys);
    typename Tile::Fetched fetched;
    typename Tile::KeyLines::template Fetched<X> queries;
    typename Tile::ValueLines::template Fetched<X> dys;
    const auto fetch = [&](const Visit &next) {
      fetched.fetch(operands, at, keys, next.t, next.count);
      const int count = next.returning ? next.count : 0;
      queries.fetch(address(q, at.batch, at.head, next.t), q.step, count, keys);
      dys.fetch(address(dy, at.batch, at.head, next.t) + at.column, dy.step, count, at.columns);
    };
    const Index end_chunk = least(at.first_chunk + division.chunks_each, division.end_chunk);
    Visit now = visit(at, end_chunk - 1, 0, false);
    fetch(now);
    Patch state;
    state.load(checkpoints, at, keys, now.chunk * keys);
#pragma unroll 1
    while (now.count > 0) {
      fetched.put(shared().tile, now.count);
      if (now.returning) {
        queries.put(shared().q, now.count);
        dys.put(shared().dy, now.count);
      } else {
        state.save(tile_states, block * tiles_in_chunk + now.tile);
      }
      sync_block();
      const Visit next = following(at, now);
      fetch(next);

      Patch states[steps + 1];
      T written[steps][columns];
      states[0] = state;
#pragma unroll
      for (int s = 0; s < steps; ++s) {
        auto step = shared().tile.step(s);
        step.advance(state, rates);
        states[s + 1] = state;
#pragma unroll
        for (int c = 0; c < columns; ++c)
          written[s][c] = step.v[c];
      }
      if (now.returning) {
        if (now.tile > 0)
          state.restore(tile_states, block * tiles_in_chunk + next.tile);
        else if (next.count > 0)
          state.load(checkpoints, at, keys, next.chunk * keys);
        return_through_tile(states, written, cotangent, rates, drates);
      }
      sync_block();
      if (now.returning)
        flush(at, now);
      now = next;
    }
  }

  static SSMC_INLINE Step step_at(int s) {
    Step step{shared().tile.step(s), {}, {}};
    load_vector(step.q, &shared().q.at[s][R::first_key()]);
    load_vector(step.dy, &shared().dy.at[s][R::first_column()]);
    return step;
  }

  /// No load can move above a store to shared memory, so each step first loads for the next.
  static SSMC_INLINE void return_through_tile(const Patch (&states)[steps + 1],
                                              const T (&written)[steps][columns], Patch &cotangent,
                                              const Patch &rates, Patch &drates) {
    constexpr bool loads_ahead = rows * columns <= 8; // A larger patch has no registers to spare.
    Step next = step_at(steps - 1);
#pragma unroll
    for (int s = steps - 1; s >= 0; --s) {
      const Step step = loads_ahead ? next : step_at(s);
      if (loads_ahead && s > 0)
        next = step_at(s - 1);
      R::for_patch([&](int r, int c) { cotangent.at[r][c] += step.q[r] * step.dy[c]; });
      store_key_sums(s, Gradients::q_at, states[s + 1], step.dy);
      store_key_sums(s, Gradients::k_at, cotangent, R::erases ? written[s] : step.forward.v);
      T dv[columns];
      T *const dv_at = &shared().dv.at[s][R::first_column()];
      R::partial_dot(dv, step.forward.k, cotangent);
      if constexpr (R::erases) {
        R::sum_over_team(dv);
        if (R::first_key() == 0)
          store_vector(dv_at, dv);
      } else {
        store_lane_sums<1, R::team>(dv_at, dv);
      }
      if constexpr (R::has_rates)
        return_through_rates(s, step.forward, states[s], cotangent, rates, drates);
      else
        return_through_decay(s, step.forward, states[s], cotangent, dv);
    }
  }

  static SSMC_INLINE T *line_of(int s) { return shared().lines[thread_index() / warp_size].at[s]; }

  /// Stores this warp's part of the product of a state and the vector `x`.
  static SSMC_INLINE void store_key_sums(int s, int place, const Patch &patch,
                                         const T (&x)[columns]) {
    T sums[rows] = {};
    R::for_patch([&](int r, int c) { sums[r] += patch.at[r][c] * x[c]; });
    store_lane_sums<R::team, warp_size>(line_of(s) + place + R::first_key(), sums);
  }

  static SSMC_INLINE void return_through_rates(int s, const typename R::Step &step,
                                               const Patch &state, Patch &cotangent,
                                               const Patch &rates, Patch &drates) {
    T ddecay[columns] = {};
    R::for_patch([&](int r, int c) {
      const T factor = step.factor(rates, r, c);
      const T dexponent = cotangent.at[r][c] * R::decayed(factor, state.at[r][c], -T(0));
      cotangent.at[r][c] = R::decayed(factor, cotangent.at[r][c], -T(0));
      ddecay[c] += dexponent * rates.at[r][c];
      drates.at[r][c] += dexponent * step.decay[c];
    });
#pragma unroll
    for (T &sum : ddecay)
      sum *= 1 / R::rate_scale;
    store_lane_sums<1, R::team>(&shared().ddecay.at[s][R::first_column()], ddecay);
  }

  static SSMC_INLINE void return_through_decay(int s, const typename R::Step &step,
                                               const Patch &state, Patch &cotangent,
                                               const T (&dv)[columns]) {
    constexpr bool for_head = R::mode == Decay::Head;
    T ddecay[for_head ? 1 : rows] = {}, negated[columns];
#pragma unroll
    for (int c = 0; c < columns; ++c)
      negated[c] = -dv[c];
    R::for_patch([&](int r, int c) {
      ddecay[for_head ? 0 : r] += cotangent.at[r][c] * state.at[r][c];
      const T erased = R::erases && !step.resets(r) ? step.erase[r] * negated[c] : -T(0);
      cotangent.at[r][c] = R::decayed(step.decay[for_head ? 0 : r], cotangent.at[r][c], erased);
    });
    store_lane_sums<for_head ? 1 : R::team, warp_size>(
        line_of(s) + Gradients::decay_at + (for_head ? 0 : R::first_key()), ddecay);
    if constexpr (R::erases)
      store_key_sums(s, Gradients::erase_at, state, negated);
  }

  SSMC_INLINE void flush(const Place &at, const Visit &now) const {
    shared().dv.flush(address(dv, at.batch, at.head, now.t) + at.column, dv.step, now.count,
                      at.columns);
    if constexpr (R::has_rates) {
      const auto &ddecay = lines.gradients.ddecay;
      shared().ddecay.flush(address(ddecay, at.batch, at.head, now.t) + at.column, ddecay.step,
                            now.count, at.columns);
    }
#pragma unroll 1
    for (int i = 4 * thread_index(); i < now.count * line; i += 4 * threads) {
      const int s = i / line, place = i % line;
      T sum[4];
      Gradients::add_runs(sum, &shared().lines[0].at[s][place], warps, Index(steps) * line);
      if (lines.groups == 1)
        lines.gradients.store(at.batch, at.head, now.t + s, place, sum);
      else
        store_vector(lines.at(at.row, at.group, now.t) + i, sum);
    }
  }
};

} // namespace matrix

/// `Keys` is as for matrix_scan.
template <Decay Mode, bool Erases, int Keys, class X, class T, class E, class D>
Status matrix_scan_backward(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                            Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
                            Sequence<const E> extra, Sequence<const T> checkpoints,
                            Sequence<const X> dy, Sequence<const T> dlast, Sequence<X> dq,
                            Sequence<X> dk, Sequence<X> dv, Sequence<D> ddecay, Sequence<E> dextra,
                            Sequence<T> dinitial) {
  using R = matrix::Recurrence<Mode, Erases, Keys, X, T, D>;
  using Kernel = matrix::Backward<R>;
  const Index rows = shape.batch * shape.heads, groups = ceil_div(shape.values, R::width);
  const Index chunks = ceil_div(shape.length, shape.chunk);
  const Index longest = least(shape.chunk, shape.length), tiles = ceil_div(longest, Kernel::steps);
  const Index chunk_lines = groups > 1 ? rows * groups * longest * Kernel::line : 0;
  const Index fitting = most<Index>(launch.budget / (chunk_lines * Index(sizeof(T)) + 1), 1);
  const Index slabs = ceil_div(chunks, fitting), slab = ceil_div(chunks, slabs);
  Index segments = 1;
  SSMC_TRY(matrix::count_segments<R>(rows * groups, slab, segments));

  Workspace workspace(launch);
  const auto take_states = [&](Index batch) {
    const Index size = shape.keys * shape.values;
    return Sequence<T>{workspace.take<T>(batch * shape.heads * size), shape.heads * size, size,
                       shape.values};
  };
  const Index blocks = rows * groups * segments;
  T *const line_data = workspace.take<T>(slab * chunk_lines);
  T *const tile_states = workspace.take<T>(blocks * tiles * R::Patch::slot_size);
  T *const summaries = matrix::take_summaries<R>(workspace, blocks, segments);
  // All segments of a slab read the cotangent that one of them replaces, so two buffers take turns.
  const Sequence<T> carried[2] = {take_states(slabs > 2 ? shape.batch : 0),
                                  take_states(slabs > 1 ? shape.batch : 0)};
  const Sequence<T> rate_parts = take_states(R::has_rates ? shape.batch * segments : 0);
  matrix::KeyGradients<R> gradients{dq, dk, {}, ddecay, int(shape.keys)};
  if constexpr (Erases)
    gradients.derase = dextra;

  Sequence<const T> after = dlast;
  for (Index number = slabs - 1; number >= 0; --number) {
    const matrix::Division division(shape, groups, segments, number * slab,
                                    least((number + 1) * slab, chunks));
    const Index first = number * slab * shape.chunk;
    const Index steps = least(slab * shape.chunk, shape.length - first);
    const matrix::GroupLines<R> lines{gradients, shape.heads, groups, first, steps, line_data};
    const Sequence<T> before = number == 0 ? dinitial : carried[number % 2];
    SSMC_TRY(matrix::summarise<R, true>(launch, division, {q, dy, decay, extra}, summaries));
    SSMC_TRY(start(launch, blocks,
                   Kernel{division,
                          {k, v, decay, extra},
                          q,
                          dy,
                          checkpoints,
                          after,
                          before,
                          dv,
                          lines,
                          rate_parts,
                          summaries,
                          tile_states,
                          tiles}));
    if (groups > 1)
      SSMC_TRY(map(launch, {rows, steps, Kernel::line}, lines));
    after = matrix::read_only(before);
  }
  if constexpr (R::has_rates)
    return map(launch, {shape.heads, shape.keys, shape.values},
               matrix::AddRates<T>{rate_parts, dextra, shape.batch * segments});
  else
    return nullptr;
}

} // namespace ssmc::cuda
