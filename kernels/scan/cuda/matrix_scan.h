// matrix_scan: S' = D * S + k (v - erase^T S)^T and y = q^T S', one step after another, with the
// state in registers. common/matrix_scan.h describes the arguments.
//
// Layout     A tile of up to 16 steps, as in matrix_steps.h. Its outputs leave through shared
//            memory too, so that they are stored in whole runs.
// Ownership  A block has a group of columns of one row, for all steps or for one segment of them.
// Cost       The operands' bytes; q, k and erase are read by each group, mostly from L2. An element
//            of the state takes four to six instructions a step, and with rates an exponential.
#pragma once

#include "scan/cuda/matrix_segments.h"

namespace ssmc::cuda {
namespace matrix {

template <class R>
struct Forward {
  using X = typename R::Feature;
  using T = typename R::Real;
  using Patch = typename R::Patch;
  static constexpr int steps = R::long_tile;
  using Tile = typename R::template Tile<steps>;
  struct Shared {
    Tile tile;
    typename Tile::KeyLines q;
    typename Tile::ValueLines y;
  };
  static constexpr int threads = matrix::threads, resident = 2, shared_bytes = sizeof(Shared);

  Division division;
  typename R::Operands operands;
  Sequence<const X> q;
  Sequence<const T> initial;
  Sequence<X> y;
  Sequence<T> last, checkpoints;
  bool has_checkpoints;
  const T *summaries;

  SSMC_INLINE void operator()(Index block) const {
    const Place at = division.place(block, R::width);
    const int keys = int(division.shape.keys);
    Shared &shared = *shared_memory<Shared>();
    typename Tile::Fetched fetched;
    typename Tile::KeyLines::template Fetched<X> queries;
    const auto fetch = [&](Index t) {
      const int count = int(least<Index>(at.end - t, steps));
      fetched.fetch(operands, at, keys, t, count);
      queries.fetch(address(q, at.batch, at.head, t), q.step, count, keys);
    };
    fetch(at.first);
    const Patch rates = operands.scaled_rates(at, keys);
    Patch state;
    state.load(initial, at, keys);
    pass_segments<R, false>(state, division, at, block, summaries);

    Index chunk = at.first_chunk, chunk_end = at.first;
#pragma unroll 1
    for (Index t = at.first; t < at.end;) {
      if (t == chunk_end) {
        if (has_checkpoints)
          state.store(checkpoints, at, keys, chunk * keys);
        chunk_end = least(++chunk * division.shape.chunk, at.end);
      }
      const int count = int(least<Index>(chunk_end - t, steps));
      fetched.put(shared.tile, count);
      queries.put(shared.q, count);
      sync_block();
      fetch(t + count);
      run_tile(shared, state, rates);
      sync_block();
      shared.y.flush(address(y, at.batch, at.head, t) + at.column, y.step, count, at.columns);
      t += count;
    }
    if (at.segment == division.segments.value - 1)
      state.store(last, at, keys);
  }

  /// No load can move above a store to shared memory, so a few steps run before their stores.
  static SSMC_INLINE void run_tile(Shared &shared, Patch &state, const Patch &rates) {
    constexpr int together = least(steps, 4);
#pragma unroll 1
    for (int first = 0; first < steps; first += together) {
      T outputs[together][R::columns];
#pragma unroll
      for (int s = 0; s < together; ++s) {
        T query[R::rows];
        load_vector(query, &shared.q.at[first + s][R::first_key()]);
        shared.tile.step(first + s).advance(state, rates);
        R::partial_dot(outputs[s], query, state);
      }
#pragma unroll
      for (int s = 0; s < together; ++s)
        store_lane_sums<1, R::team>(&shared.y.at[first + s][R::first_column()], outputs[s]);
    }
  }
};

} // namespace matrix

/// `Keys` is a power of two from 16 to 512, and at least shape.keys.
template <Decay Mode, bool Erases, int Keys, class X, class T, class E, class D>
Status matrix_scan(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                   Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
                   Sequence<const E> extra, Sequence<const T> initial, Sequence<X> y,
                   Sequence<T> last, Sequence<T> checkpoints) {
  using R = matrix::Recurrence<Mode, Erases, Keys, X, T, D>;
  const bool has_checkpoints = shape.chunk > 0;
  shape.chunk = has_checkpoints ? shape.chunk : 64; // Segments are made of chunks.
  const Index groups = ceil_div(shape.values, R::width),
              chunks = ceil_div(shape.length, shape.chunk);
  Index segments = 1;
  SSMC_TRY(matrix::count_segments<R>(shape.batch * shape.heads * groups, chunks, segments));
  const matrix::Division division(shape, groups, segments, 0, chunks);
  const typename R::Operands operands(k, v, decay, extra);
  Workspace workspace(launch);
  T *summaries = matrix::take_summaries<R>(workspace, division.blocks(), segments);
  SSMC_TRY(matrix::summarise<R, false>(launch, division, operands, summaries));
  return start(launch, division.blocks(),
               matrix::Forward<R>{division, operands, q, initial, y, last, checkpoints,
                                  has_checkpoints, summaries});
}

} // namespace ssmc::cuda
