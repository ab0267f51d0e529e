// attention_backward: the gradients of q, k and v, with the weights P computed again from forward's
// totals. With dS = P (keep dy v^T - offsets), they are scale dS k, scale dS^T q and (P keep)^T dy.
//
// Layout     A block of keys and its gradients stay in L2 while every block of queries passes. The
//            gradient of q is summed in the workspace, in one copy for each slice of the keys.
// Ownership  A thread has a key head. If those are too few, it has a slice: every so many blocks of
//            that head's keys. The slices are added in order.
// Cost       2 (3 depth + 2 width) operations and one exponential for each score that is not
// masked.
#pragma once

#include "attention/cpu/blocks.h"

namespace ssmc::cpu {
namespace attending {

template <class T, class In>
class Backward {
public:
  Backward(const Attending<In> &p, const AttentionGradients<T, In> &g, Scores<T> stage, T scale,
           Allocator &memory)
      : p(p), g(g), stage(stage), scale(scale), q(memory, block_queries, p.shape.depth),
        dy(memory, block_queries, p.shape.width), k(memory, block_keys, p.shape.depth),
        dk(memory, block_keys, p.shape.depth), dv(memory, block_keys, p.shape.width),
        k_columns(memory.take<T>(block_keys * p.shape.depth)),
        v_columns(memory.take<T>(block_keys * p.shape.width)),
        weights(memory.take<T>(block_queries * score_pitch)),
        slopes(memory.take<T>(block_queries * score_pitch)), keep(memory.take<T>(score_pitch)) {}

  /// `dq` has whole strips for each of the heads that share these keys, from row `first` on.
  [[gnu::noinline]] void run(Index batch, Index shared, Range block, const Rows<T> &dq,
                             Index first) {
    const In *const keys = address(p.k, batch, shared, block.begin);
    k.fill(keys, p.k.step, block.size(), T(1));
    pack_columns(keys, p.k.step, block.size(), p.shape.depth, k_columns);
    pack_columns(address(p.v, batch, shared, block.begin), p.v.step, block.size(), p.shape.width,
                 v_columns);
    for (const Rows<T> &sums : {dk, dv})
      clear(sums.data, round_up(block.size(), tile_rows) * sums.pitch);
    for (Index own = 0; own < p.sharing(); ++own, first += round_up(p.shape.queries, tile_rows))
      for (Index query = 0; query < p.shape.queries; query += block_queries)
        meet(batch, shared * p.sharing() + own,
             {query, min(p.shape.queries, query + block_queries)}, block, dq, first + query);
    for (Index i = 0; i < block.size(); ++i) {
      dk.write(i, T(1), address(g.dk, batch, shared, block.begin + i));
      dv.write(i, T(1), address(g.dv, batch, shared, block.begin + i));
    }
  }

private:
  static constexpr Index strips = block_queries / tile_rows;

  void meet(Index batch, Index head, Range queries, Range block, const Rows<T> &dq, Index first) {
    const Index count = queries.size();
    if (overlap(read_bounds(p, batch, head, queries.begin, count, bounds), block).size() <= 0)
      return;
    q.fill(address(p.q, batch, head, queries.begin), p.q.step, count, scale);
    dy.fill(address(g.dy, batch, head, queries.begin), g.dy.step, count, T(1));
    Range keys[strips];
    for (Index row = 0; row < count; row += tile_rows) {
      const Range own = keys[row / tile_rows] =
          keys_of(bounds + row, min(tile_rows, count - row), block);
      if (own.size() > 0) {
        multiply_columns(q, row, k_columns, own, weights + row * score_pitch);
        multiply_columns(dy, row, v_columns, own, slopes + row * score_pitch);
      }
      for (Index i = row; i < row + tile_rows; ++i) {
        const Range done = i < count ? weigh(batch, head, queries.begin + i, i, block) : Range{};
        for (T *const scores : {weights, slopes})
          clear_around(scores + i * score_pitch, done, {0, round_up(block.size(), tile_rows)});
      }
      if (own.size() > 0)
        add_weighted<false>(slopes + row * score_pitch, k, own, dq, first + row);
    }
    for (Index key = 0; key < block.size(); key += tile_rows) {
      Range rows{count, 0};
      for (Index row = 0; row < count; row += tile_rows)
        if (overlap(keys[row / tile_rows], {key, key + tile_rows}).size() > 0)
          rows = {min(rows.begin, row), min(count, row + tile_rows)};
      if (rows.size() > 0) {
        add_weighted<true>(weights + key, dy, rows, dv, key);
        add_weighted<true>(slopes + key, q, rows, dk, key);
      }
    }
  }

  /// Turns row `i` of the two products into P keep and dS, and returns the vectors that it wrote.
  SSMC_INLINE Range weigh(Index batch, Index head, Index query, Index i, Range block) {
    const Range own = overlap(bounds[i], block);
    if (own.size() <= 0)
      return {};
    T *const row = weights + i * score_pitch, *const slope = slopes + i * score_pitch;
    const Range whole = stage.finish(batch * p.shape.heads + head, query, own, block, row, keep);
    const T *const totals = address(g.totals, batch, head, query);
    const T top = totals[0], reciprocal = totals[1],
            offset = *address(g.offsets, batch, head, query);
    const bool drops = stage.drops;
    for (Index j = whole.begin; j < whole.end; j += lanes<T>) {
      const Vector<T> score = load(row + j), factor = drops ? load(keep + j) : broadcast(T(1));
      const auto masked = score == T(-__builtin_inf());
      const Vector<T> weight = weight_of(score - top) * reciprocal;
      store(row + j, masked ? Vector<T>{} : weight * factor);
      store(slope + j, masked ? Vector<T>{} : weight * fma(load(slope + j), factor, -offset));
    }
    return whole;
  }

  const Attending<In> &p;
  const AttentionGradients<T, In> &g;
  Scores<T> stage;
  T scale;
  Rows<T> q, dy, k, dk, dv;
  T *k_columns, *v_columns, *weights, *slopes, *keep;
  Range bounds[block_queries];
};

template <class T, class In>
Status backward(const Launch &launch, const Attending<In> &p, const AttentionGradients<T, In> &g,
                Scores<T> stage, T scale) {
  const AttentionShape &s = p.shape;
  const Index heads = s.batch * s.key_heads, blocks = ceil_div(s.keys, block_keys);
  const Index height = round_up(s.queries, tile_rows), rows = p.sharing() * height;
  const int threads = count_parts(launch, s.batch * s.heads * s.queries * s.keys, heads * blocks);
  // The heads that are left over after whole rounds are sliced, so that no thread idles.
  const Index whole = heads / threads * threads, rest = heads - whole;
  const Index slices = rest ? min(blocks, threads / rest) : 1;
  Allocator each{nullptr};
  const Rows<T> measured_sums(each, rows, s.depth);
  const Backward<T, In> measured(p, g, stage, scale, each);
  if (launch.measuring(threads * each.used))
    return nullptr;

  const auto memory_of = [&](Index part) {
    return Allocator{static_cast<char *>(launch.workspace) + part * each.used};
  };
  const auto write_dq = [&](Index head, const Rows<T> &dq, Index row) {
    if (row % height < s.queries)
      dq.write(row, scale,
               address(g.dq, head / s.key_heads, head % s.key_heads * p.sharing() + row / height,
                       row % height));
  };
  parallel(launch, threads, [&](int part) {
    Allocator memory = memory_of(part);
    const Rows<T> dq(memory, rows, s.depth);
    Backward<T, In> worker(p, g, stage, scale, memory);
    const auto sum_blocks = [&](Index head, Index first, Index step) {
      clear(dq.data, rows * dq.pitch);
      for (Index key = first * block_keys; key < s.keys; key += step * block_keys)
        worker.run(head / s.key_heads, head % s.key_heads, {key, min(s.keys, key + block_keys)}, dq,
                   0);
    };
    for (Index head = part; head < whole; head += threads) {
      sum_blocks(head, 0, 1);
      for (Index row = 0; row < rows; ++row)
        write_dq(head, dq, row);
    }
    if (part < rest * slices)
      sum_blocks(whole + part / slices, part % slices, slices);
  });
  if (rest == 0)
    return nullptr;
  parallel(launch, threads, [&](int part) {
    const Range own = share(rest * rows, part, threads);
    for (Index item = own.begin; item < own.end; ++item) {
      Allocator memory = memory_of(item / rows * slices);
      const Rows<T> dq(memory, rows, s.depth);
      T *const row = dq[item % rows];
      for (Index slice = 1; slice < slices; ++slice)
        for (Index j = 0; j < s.depth; j += lanes<T>)
          store(row + j, load(row + j) + load(row + slice * (each.used / sizeof(T)) + j));
      write_dq(whole + item / rows, dq, item % rows);
    }
  });
  return nullptr;
}

} // namespace attending

template <bool Biased, bool Drops, class T, class In, class Stage>
Status attention_backward(const Launch &launch, AttentionShape shape, double scale,
                          Sequence<const In> q, Sequence<const In> k, Sequence<const In> v,
                          Sequence<const int64_t> bounds, Sequence<const T> totals,
                          Sequence<const In> dy, Sequence<const T> offsets, Sequence<In> dq,
                          Sequence<In> dk, Sequence<In> dv, const Stage &scores) {
  return attending::backward<T, In>(launch, {shape, q, k, v, bounds},
                                    {totals, dy, offsets, dq, dk, dv},
                                    attending::scores_of<T, Biased, Drops>(scores), T(scale));
}

} // namespace ssmc::cpu
