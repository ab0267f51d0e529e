// attention_backward: the gradients of q, k and v, with the weights P computed again from forward's
// totals. With dS = P (keep dy v^T - offsets), they are scale dS k, scale dS^T q and (P keep)^T dy.
//
// Layout     A block keeps two tiles of its own rows in shared memory, and tiles of the other
// side's
//            pass through a ring of two. Scores and sums stay in registers.
// Ownership  One launch's blocks own queries and give dq. Another's own keys, take every head that
//            shares them, and give dk and dv. So no two blocks add to one place, and the bits
//            repeat. A warp has 16 rows. A head of over 128 features is two blocks, each with half
//            the sums.
// Cost       2 (4 depth + 3 width) operations and two exponentials for each score.
#pragma once

#include "attention/cuda/tiles.h"

namespace ssmc::cuda {
namespace attending {

/// With `OwnsKeys`, the scores are transposed: their rows are keys.
template <bool OwnsKeys, int Features, class In, class Finisher>
struct Backward {
  static constexpr int row_bytes = Features * sizeof(In), columns = least(Features, 128);
  static constexpr int own = row_bytes <= 256 ? 64 : 32, step = row_bytes <= 128 ? 32 : 16;
  /// Each side has the factor of the scores first, q or k, and then that of dP, dy or v.
  struct Shared {
    Tile<In, own, Features> mine[2];
    Tile<In, step, Features> theirs[2][2];
  };
  static constexpr int threads = 2 * own, resident = 0, shared_bytes = sizeof(Shared);
  using Sums = float[columns / 8][4];

  Attending<In> p;
  AttentionGradients<float, In> g;
  Finisher scores;
  Divisor all_heads, heads, sharing; ///< The first two count the heads of its own side.

  Backward(const Attending<In> &p, const AttentionGradients<float, In> &g, const Finisher &scores)
      : p(p), g(g), scores(scores),
        all_heads(p.shape.batch * (OwnsKeys ? p.shape.key_heads : p.shape.heads)),
        heads(OwnsKeys ? p.shape.key_heads : p.shape.heads),
        sharing(p.shape.heads / p.shape.key_heads) {}

  Index blocks() const {
    return all_heads.value * ceil_div(OwnsKeys ? p.shape.keys : p.shape.queries, own) *
           (Features / columns);
  }

  template <bool OfKeys, int Rows>
  SSMC_INLINE void fetch(Tile<In, Rows, Features> (&tiles)[2], Index batch, Index head, Index first,
                         Index stop) const {
    const Sequence<const In> a = OfKeys ? p.k : p.q, b = OfKeys ? p.v : g.dy;
    if (first < stop) {
      tiles[0].template fetch<threads>(address(a, batch, head, first), a.step, stop - first,
                                       p.shape.depth);
      tiles[1].template fetch<threads>(address(b, batch, head, first), b.step, stop - first,
                                       p.shape.width);
    }
    commit_copies();
  }

  SSMC_INLINE void operator()(Index block) const {
    const int column = int(block % (Features / columns)) * columns;
    const auto [tile, line] = all_heads.divide(block / (Features / columns));
    const auto [batch, head] = heads.divide(line);
    const Index first = tile * own, length = OwnsKeys ? p.shape.keys : p.shape.queries;
    fetch<OwnsKeys>(shared_memory<Shared>()->mine, batch, head, first, length);
    Sums slopes = {}, values = {};
    if constexpr (OwnsKeys) {
      for (Index each = head * sharing.value; each < (head + 1) * sharing.value; ++each)
        sweep(slopes, values, batch, each, each, first, queries_of(batch, each, first), column);
    } else {
      sweep(slopes, values, batch, head, sharing.divide(head).quotient, first,
            keys_of_block<own>(p, batch, head, first), column);
    }
    SSMC_UNROLL
    for (int lower = 0; lower < 2; ++lower)
      if (const Index row = first + 16 * warp_index() + row_of(2 * lower); row < length) {
        store_row(slopes, lower, scores.scale,
                  address(OwnsKeys ? g.dk : g.dq, batch, head, row) + column,
                  p.shape.depth - column);
        if constexpr (OwnsKeys)
          store_row(values, lower, 1, address(g.dv, batch, head, row) + column,
                    p.shape.width - column);
      }
  }

  /// The least span of queries that holds all with a key of this block. Every warp finds the same.
  SSMC_INLINE Span queries_of(Index batch, Index head, Index first) const {
    Span all;
    for (int query = lane_index(); query < p.shape.queries; query += warp_size)
      if (const Span keys = keys_of(p, batch, head, query);
          keys.first < first + own && keys.stop > first)
        all.cover({query, query + 1});
    return all.of_warp();
  }

  /// What backward knows of a query.
  struct Query {
    Span keys;
    float top = 0, reciprocal = 0, offset = 0;
  };

  SSMC_INLINE Query look_up(Index batch, Index head, Index query) const {
    if (query >= p.shape.queries)
      return {};
    const float *const totals = address(g.totals, batch, head, query);
    return {keys_of(p, batch, head, query), totals[0], totals[1],
            *address(g.offsets, batch, head, query)};
  }

  /// Adds what the rows `others` of the other side's head `source` give, for query head `head`.
  SSMC_INLINE void sweep(Sums &slopes, Sums &values, Index batch, Index head, Index source,
                         Index first, Span others, int column) const {
    Shared &shared = *shared_memory<Shared>();
    const int row = int(first) + 16 * warp_index() + row_of(0);
    Query known[2];
    if constexpr (!OwnsKeys) {
      known[0] = look_up(batch, head, row);
      known[1] = look_up(batch, head, row + 8);
    }
    fetch<!OwnsKeys>(shared.theirs[0], batch, source, others.first, others.stop);
    for (int start = others.first, slot = 0; start < others.stop; start += step, slot ^= 1) {
      wait_copies<0>();
      sync_block();
      fetch<!OwnsKeys>(shared.theirs[slot ^ 1], batch, source, start + step, others.stop);
      float weights[step / 8][4] = {}, changes[step / 8][4] = {};
      shared.theirs[slot][0].add_products(weights, shared.mine[0], 16 * warp_index());
      shared.theirs[slot][1].add_products(changes, shared.mine[1], 16 * warp_index());
      SSMC_UNROLL
      for (int j = 0; j < step / 4; ++j) {
        const int other = start + column_of(j / 2, j);
        if constexpr (OwnsKeys)
          known[0] = known[1] = look_up(batch, head, other);
        SSMC_UNROLL
        for (int lower = 0; lower < 2; ++lower) {
          const int mine = row + 8 * lower, key = OwnsKeys ? mine : other;
          const Query &query = known[lower];
          float &weight = weights[j / 2][2 * lower + j % 2],
                &change = changes[j / 2][2 * lower + j % 2];
          const float keep =
              scores.finish(weight, query.keys.holds(key), batch * p.shape.heads + head,
                            OwnsKeys ? other : mine, key);
          const bool masked = weight == nothing;
          weight = masked ? 0 : weight_of(weight, query.top) * query.reciprocal;
          change = masked ? 0 : weight * (change * keep - query.offset);
          weight *= keep;
        }
      }
      shared.theirs[slot][0].add_weighted(slopes, changes, column);
      if constexpr (OwnsKeys)
        shared.theirs[slot][1].add_weighted(values, weights, column);
    }
    wait_copies<0>();
    sync_block();
  }
};

} // namespace attending

template <bool Biased, bool Drops, int Features, class In, class Stage>
Status attention_backward(const Launch &launch, AttentionShape shape, double scale,
                          Sequence<const In> q, Sequence<const In> k, Sequence<const In> v,
                          Sequence<const int64_t> bounds, Sequence<const float> totals,
                          Sequence<const In> dy, Sequence<const float> offsets, Sequence<In> dq,
                          Sequence<In> dk, Sequence<In> dv, const Stage &stage) {
  using Scores = attending::Scores<Biased, Drops, Stage>;
  SSMC_TRY(attending::check_lengths(shape));
  const Attending<In> p{shape, q, k, v, bounds};
  const AttentionGradients<float, In> g{totals, dy, offsets, dq, dk, dv};
  const Scores scores{stage, float(scale)};
  const attending::Backward<true, Features, In, Scores> of_keys(p, g, scores);
  SSMC_TRY(start(launch, of_keys.blocks(), of_keys));
  const attending::Backward<false, Features, In, Scores> of_queries(p, g, scores);
  return start(launch, of_queries.blocks(), of_queries);
}

} // namespace ssmc::cuda
