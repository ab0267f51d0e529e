// attention: y = (softmax(scale q k^T + bias) * keep) v, by the online softmax of FlashAttention-2
// (Dao, 2023). common/attention.h describes the arguments.
//
// Layout     A block's queries stay in shared memory, and tiles of keys and values pass through a
//            ring of two, filled by cp.async. Scores and sums stay in registers.
// Ownership  A block has 64 queries of one head, and a warp 16. The last queries start first, since
//            under a causal mask they have the most keys.
// Cost       2 (depth + width) operations and one exponential for each score of a tile that holds a
//            key of the block.
#pragma once

#include "attention/cuda/tiles.h"

namespace ssmc::cuda {
namespace attending {

template <int Features, class In, class Finisher>
struct Forward {
  static constexpr int own = 64, step = Features * sizeof(In) <= 256 ? 64 : 16;
  struct Shared {
    Tile<In, own, Features> q;
    Tile<In, step, Features> k[2], v[2];
  };
  static constexpr int threads = 2 * own, resident = 0, shared_bytes = sizeof(Shared);

  Attending<In> p;
  Finisher scores;
  Sequence<In> y;
  Sequence<float> totals;
  Divisor all_heads, heads, sharing;
  Index blocks;

  SSMC_INLINE void operator()(Index block) const {
    const auto [turn, line] = all_heads.divide(block);
    const auto [batch, head] = heads.divide(line);
    const Index shared_head = sharing.divide(head).quotient, first = (blocks - 1 - turn) * own;
    const Index query = first + 16 * warp_index() + row_of(0);
    const Span all = keys_of_block<own>(p, batch, head, first);
    const Span keys[2] = {keys_of(p, batch, head, query), keys_of(p, batch, head, query + 8)};
    Shared &shared = *shared_memory<Shared>();
    const auto fetch = [&, batch = batch](int start, int slot) {
      if (start < all.stop) {
        shared.k[slot].template fetch<threads>(address(p.k, batch, shared_head, start), p.k.step,
                                               all.stop - start, p.shape.depth);
        shared.v[slot].template fetch<threads>(address(p.v, batch, shared_head, start), p.v.step,
                                               all.stop - start, p.shape.width);
      }
      commit_copies();
    };
    shared.q.template fetch<threads>(address(p.q, batch, head, first), p.q.step,
                                     p.shape.queries - first, p.shape.depth);
    fetch(all.first, 0);

    float sums[Features / 8][4] = {}, tops[2] = {nothing, nothing}, total[2] = {};
    for (int start = all.first, slot = 0; start < all.stop; start += step, slot ^= 1) {
      wait_copies<0>();
      sync_block();
      fetch(start + step, slot ^ 1);
      float weights[step / 8][4] = {};
      shared.k[slot].add_products(weights, shared.q, 16 * warp_index());
      SSMC_UNROLL
      for (int lower = 0; lower < 2; ++lower)
        weigh(weights, sums, lower, tops[lower], total[lower], keys[lower], line, query + 8 * lower,
              start);
      shared.v[slot].add_weighted(sums, weights, 0);
    }
    wait_copies<0>();

    SSMC_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      float sum = total[lower] + shuffle_xor(total[lower], 1);
      sum += shuffle_xor(sum, 2);
      const Index row = query + 8 * lower;
      if (row >= p.shape.queries)
        continue;
      const float top = tops[lower] == nothing ? 0 : tops[lower],
                  reciprocal = sum == 0 ? 0 : 1 / sum;
      if (lane_index() % 4 == 0) {
        address(totals, batch, head, row)[0] = top;
        address(totals, batch, head, row)[1] = reciprocal;
      }
      store_row(sums, lower, reciprocal, address(y, batch, head, row), p.shape.width);
      float zero = 0;
      SSMC_UNROLL
      for (int j = 0; j < Features / 4; ++j)
        zero += sums[j / 2][2 * lower + j % 2] * 0;
      if (zero != 0 && sum == sum)
        attend_alone(batch, head, row, keys[lower], top, reciprocal);
    }
  }

  /// Turns one of a lane's two rows of products into weights below the largest score so far.
  SSMC_INLINE void weigh(float (&weights)[step / 8][4], float (&sums)[Features / 8][4], int lower,
                         float &top, float &total, Span keys, Index line, Index query,
                         int start) const {
    float keep[step / 4], largest = top;
    SSMC_UNROLL
    for (int j = 0; j < step / 4; ++j) {
      float &score = weights[j / 2][2 * lower + j % 2];
      const int key = start + column_of(j / 2, j);
      keep[j] = scores.finish(score, keys.holds(key), line, query, key);
      largest = fmaxf(largest, score);
    }
    largest = fmaxf(largest, shuffle_xor(largest, 1));
    largest = fmaxf(largest, shuffle_xor(largest, 2));
    const float shift = largest == nothing ? 0 : largest, fading = weight_of(top, shift);
    top = largest;
    total *= fading;
    SSMC_UNROLL
    for (int j = 0; j < Features / 4; ++j)
      sums[j / 2][2 * lower + j % 2] *= fading;
    SSMC_UNROLL
    for (int j = 0; j < step / 4; ++j) {
      float &weight = weights[j / 2][2 * lower + j % 2];
      weight = weight_of(weight, shift);
      total += weight;
      weight *= keep[j];
    }
  }

  /// A tile multiplies a value outside a query's bounds by zero, which makes NaN of one that is not
  /// finite. This sums the lane's columns of such a row again, from the query's own keys alone.
  SSMC_INLINE void attend_alone(Index batch, Index head, Index query, Span keys, float top,
                                float reciprocal) const {
    const Index shared_head = sharing.divide(head).quotient;
    const In *const q = address(p.q, batch, head, query);
#pragma unroll 1
    for (int j = 0; j < Features / 4 && column_of(j / 2, j) < p.shape.width; ++j) {
      float sum = 0;
#pragma unroll 1
      for (int key = keys.first; key < keys.stop; ++key) {
        float score = 0;
#pragma unroll 1
        for (Index i = 0; i < p.shape.depth; ++i)
          score += widen(q[i]) * widen(address(p.k, batch, shared_head, key)[i]);
        const float keep = scores.finish(score, true, batch * p.shape.heads + head, query, key);
        sum += weight_of(score, top) * keep *
               widen(address(p.v, batch, shared_head, key)[column_of(j / 2, j)]);
      }
      address(y, batch, head, query)[column_of(j / 2, j)] = narrow<In>(sum * reciprocal);
    }
  }
};

} // namespace attending

template <bool Biased, bool Drops, int Features, class In, class Stage>
Status attention(const Launch &launch, AttentionShape s, double scale, Sequence<const In> q,
                 Sequence<const In> k, Sequence<const In> v, Sequence<const int64_t> bounds,
                 Sequence<In> y, Sequence<float> totals, const Stage &scores) {
  using Kernel = attending::Forward<Features, In, attending::Scores<Biased, Drops, Stage>>;
  SSMC_TRY(attending::check_lengths(s));
  const Index blocks = ceil_div(s.queries, Kernel::own), heads = s.batch * s.heads;
  return start(launch, blocks * heads,
               Kernel{{s, q, k, v, bounds},
                      {scores, float(scale)},
                      y,
                      totals,
                      heads,
                      s.heads,
                      s.heads / s.key_heads,
                      blocks});
}

} // namespace ssmc::cuda
