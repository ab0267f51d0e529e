// attention: y = (softmax(scale q k^T + bias) * keep) v, by the online softmax of FlashAttention
// (Dao and others, 2022). common/attention.h describes the arguments.
//
// Layout     A block of keys and values is packed and stays in L2. The scores of one strip of
//            queries stay in L1, and only the panels that hold one of its keys are computed.
// Ownership  A thread takes blocks of queries in turn with the others, which evens out a causal
// mask. Cost       2 (depth + width) operations and one exponential for each score that is not
// masked.
#pragma once

#include "attention/cpu/blocks.h"

namespace ssmc::cpu {
namespace attending {

template <class T, class In>
class Forward {
public:
  static constexpr Index queries = 2 * block_queries;

  Forward(const Attending<In> &p, Scores<T> stage, T scale, Allocator &memory)
      : p(p), stage(stage), scale(scale), q(memory, queries, p.shape.depth),
        v(memory, block_keys, p.shape.width), sums(memory, queries, p.shape.width),
        k(memory.take<T>(block_keys * p.shape.depth)),
        scores(memory.take<T>(tile_rows * score_pitch)), keep(memory.take<T>(score_pitch)),
        totals(memory.take<T>(queries * lanes<T>)) {}

  [[gnu::noinline]] void run(Index batch, Index head, Index first, Sequence<In> y,
                             Sequence<T> results) {
    const Index count = min(queries, p.shape.queries - first), shared = head / p.sharing();
    const Range all = read_bounds(p, batch, head, first, count, bounds);
    q.fill(address(p.q, batch, head, first), p.q.step, count, scale);
    clear(sums.data, round_up(count, tile_rows) * sums.pitch);
    clear(totals, count * lanes<T>);
    for (Index i = 0; i < count; ++i)
      tops[i] = nothing;
    for (Index start = all.begin; start < all.end; start += block_keys) {
      const Range block{start, min(all.end, start + block_keys)};
      pack_columns(address(p.k, batch, shared, start), p.k.step, block.size(), p.shape.depth, k);
      v.fill(address(p.v, batch, shared, start), p.v.step, block.size(), T(1));
      for (Index row = 0; row < count; row += tile_rows)
        attend(batch * p.shape.heads + head, first, {row, min(count, row + tile_rows)}, block);
    }
    for (Index i = 0; i < count; ++i) {
      const T total = sum_of_lanes(load(totals + i * lanes<T>));
      T *const result = address(results, batch, head, first + i);
      result[0] = tops[i] == nothing ? 0 : tops[i];
      result[1] = total == 0 ? 0 : 1 / total;
      if (total == total && !is_finite(sums[i])) // NOLINT(misc-redundant-expression)
        attend_alone(batch, head, first + i, i, result[0]);
      sums.write(i, result[1], address(y, batch, head, first + i));
    }
  }

private:
  static constexpr T nothing = -__builtin_inf();

  void attend(Index head, Index first, Range rows, Range block) {
    const Range keys = keys_of(bounds + rows.begin, rows.size(), block);
    if (keys.size() <= 0)
      return;
    multiply_columns(q, rows.begin, k, keys, scores);
    for (Index i = rows.begin; i < rows.begin + tile_rows; ++i) {
      T *const row = scores + (i - rows.begin) * score_pitch;
      Range whole{};
      if (const Range own = i < rows.end ? overlap(bounds[i], block) : Range{}; own.size() > 0) {
        whole = stage.finish(head, first + i, own, block, row, keep);
        weigh(i, row, whole);
      }
      clear_around(row, whole, keys);
    }
    add_weighted<false>(scores, v, keys, sums, rows.begin);
  }

  /// Turns a row of scores into weights below the largest score so far.
  SSMC_INLINE void weigh(Index i, T *row, Range whole) {
    const auto larger = [](auto a, auto b) { return b > a ? b : a; };
    Vector<T> most = broadcast(tops[i]), total = load(totals + i * lanes<T>);
    for (Index j = whole.begin; j < whole.end; j += lanes<T>)
      most = larger(most, load(row + j));
    const T top = across_lanes(most, larger), shift = top == nothing ? 0 : top;
    if (top != tops[i] && tops[i] != nothing) {
      const Vector<T> fading = weight_of(broadcast(tops[i] - top));
      total *= fading;
      for (Index j = 0; j < sums.features; j += lanes<T>)
        store(sums[i] + j, load(sums[i] + j) * fading);
    }
    tops[i] = top;
    const bool drops = stage.drops;
    for (Index j = whole.begin; j < whole.end; j += lanes<T>) {
      const Vector<T> weights = weight_of(load(row + j) - shift);
      total += weights;
      store(row + j, drops ? weights * load(keep + j) : weights);
    }
    store(totals + i * lanes<T>, total);
  }

  bool is_finite(const T *row) const {
    Vector<T> zeros{};
    for (Index j = 0; j < sums.features; j += lanes<T>)
      zeros += load(row + j) * T(0);
    return sum_of_lanes(zeros) == 0;
  }

  /// A strip multiplies a value outside a query's bounds by zero, which makes NaN of one that is
  /// not finite. This sums such a row again, from its own keys alone.
  [[gnu::cold]] void attend_alone(Index batch, Index head, Index query, Index i, T top) {
    clear(sums[i], sums.pitch);
    for (Index key = bounds[i].begin; key < bounds[i].end; ++key) {
      const In *features = address(p.k, batch, head / p.sharing(), key);
      T score = 0, factor = 1;
      for (Index j = 0; j < p.shape.depth; ++j)
        score = fma(q[i][j], T(widen(features[j])), score);
      if (stage.apply)
        stage.apply(stage.stage, batch * p.shape.heads + head, query, {key, key + 1}, &score,
                    &factor);
      features = address(p.v, batch, head / p.sharing(), key);
      factor *= exp(score - top);
      for (Index j = 0; j < p.shape.width; ++j)
        sums[i][j] += factor * widen(features[j]);
    }
  }

  const Attending<In> &p;
  Scores<T> stage;
  T scale;
  Rows<T> q, v, sums;
  T *k, *scores, *keep;
  T *totals; ///< A vector of partial sums for each query.
  Range bounds[queries];
  T tops[queries];
};

template <class T, class In>
Status forward(const Launch &launch, const Attending<In> &p, Scores<T> stage, T scale,
               Sequence<In> y, Sequence<T> totals) {
  const AttentionShape &s = p.shape;
  const Index blocks = ceil_div(s.queries, Forward<T, In>::queries), heads = s.batch * s.heads;
  const int parts = count_parts(launch, heads * s.queries * s.keys, heads * blocks);
  Allocator each{nullptr};
  const Forward<T, In> measured(p, stage, scale, each);
  if (launch.measuring(parts * each.used))
    return nullptr;
  parallel(launch, parts, [&](int part) {
    Allocator memory{static_cast<char *>(launch.workspace) + part * each.used};
    Forward<T, In> worker(p, stage, scale, memory);
    // The blocks with the most keys come first.
    for (Index item = part; item < heads * blocks; item += parts)
      worker.run(item % heads / s.heads, item % s.heads,
                 (blocks - 1 - item / heads) * worker.queries, y, totals);
  });
  return nullptr;
}

} // namespace attending

template <bool Biased, bool Drops, class T, class In, class Stage>
Status attention(const Launch &launch, AttentionShape shape, double scale, Sequence<const In> q,
                 Sequence<const In> k, Sequence<const In> v, Sequence<const int64_t> bounds,
                 Sequence<In> y, Sequence<T> totals, const Stage &scores) {
  return attending::forward<T, In>(launch, {shape, q, k, v, bounds},
                                   attending::scores_of<T, Biased, Drops>(scores), T(scale), y,
                                   totals);
}

} // namespace ssmc::cpu
