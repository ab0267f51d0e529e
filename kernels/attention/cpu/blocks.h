// What attention's forward and backward do alike to blocks of queries and keys: packing, products
// and the rows of scores.
#pragma once

#include "common/attention.h"
#include "product/cpu/gemm_pack.h"

#include <initializer_list>

namespace ssmc::cpu::attending {

/// Both are whole strips and whole panels.
constexpr Index block_queries = 96, block_keys = 192;
/// The distance between rows of scores. The padding keeps a column in different cache sets.
constexpr Index score_pitch = block_keys + 16;

constexpr Range overlap(Range a, Range b) { return {max(a.begin, b.begin), min(a.end, b.end)}; }

/// The keys of `count` queries, and the least range that holds them all. Any may be empty.
template <class In>
Range read_bounds(const Attending<In> &p, Index batch, Index head, Index first, Index count,
                  Range *each) {
  Range all{p.shape.keys, 0};
  for (Index i = 0; i < count; ++i) {
    const int64_t *bounds = address(p.bounds, batch, head, first + i);
    each[i] = {bounds[0], bounds[1]};
    if (each[i].size() > 0)
      all = {min(all.begin, each[i].begin), max(all.end, each[i].end)};
  }
  return all;
}

/// The keys of a block that any of these queries has, counted from the block's first.
inline Range keys_of(const Range *each, Index count, Range block) {
  Range all{block.size(), 0};
  for (Index i = 0; i < count; ++i)
    if (const Range own = overlap(each[i], block); own.size() > 0)
      all = {min(all.begin, own.begin - block.begin), max(all.end, own.end - block.begin)};
  return all;
}

/// Rows of features, in whole vectors. The padding keeps rows in different cache sets.
template <class T>
struct Rows {
  T *data;
  Index features, pitch;

  Rows(Allocator &allocator, Index count, Index features)
      : features(features), pitch(round_up(features, lanes<T>) + lanes<T>) {
    data = allocator.take<T>(count * pitch);
  }
  T *operator[](Index row) const { return data + row * pitch; }

  /// Widens and scales `count` rows, and fills the last strip with zeros.
  template <class In>
  [[gnu::noinline]] void fill(const In *from, Index step, Index count, T scale) const {
    for (Index i = 0; i < count; ++i, from += step) {
      T *const row = (*this)[i];
      store(row + pitch - 2 * lanes<T>, Vector<T>{});
      SSMC_EACH (v, Run{int(features)})
        row[v] = Reader<In>{from, 1}[v] * scale;
    }
    clear((*this)[count], (round_up(count, tile_rows) - count) * pitch);
  }

  template <class Out>
  [[gnu::noinline]] void write(Index row, T scale, Out *to) const {
    const T *const from = (*this)[row];
    SSMC_EACH (v, Run{int(features)})
      Writer<Out>{to, 1}.set(v, from[v] * scale);
  }
};

/// A block of keys or values as the columns of a product: [panel][feature][key].
template <class T, class In>
void pack_columns(const In *from, Index step, Index count, Index features, T *panels) {
  product::pack_panels<T, In>({from, 0, 0, 0, step, 1, features, 1}, 0, 0, {0, count},
                              {0, features}, panels);
}

/// For one strip of x, gives the products with the panels that hold `keys`.
template <class T>
[[gnu::noinline]] void multiply_columns(const Rows<T> &x, Index row, const T *panels, Range keys,
                                        T *scores) {
  for (Index j = keys.begin / tile_columns<T> * tile_columns<T>; j < keys.end; j += tile_columns<T>)
    multiply_tile<tile_rows>(x[row], x.pitch, 1, panels + j * x.features, x.features, scores + j,
                             score_pitch, false, nullptr);
}

/// Adds to one strip of `sums` the rows `summed` of y, weighted by a strip of scores. That strip is
/// rows of `weights`, or with `Transposed` its columns.
template <bool Transposed, class T>
[[gnu::noinline]] void add_weighted(const T *weights, const Rows<T> &y, Range summed,
                                    const Rows<T> &sums, Index row) {
  constexpr Index across = Transposed ? 1 : score_pitch, along = Transposed ? score_pitch : 1;
  weights += summed.begin * along;
  Index j = 0;
  for (; y.features - j > lanes<T>; j += tile_columns<T>)
    multiply_tile<tile_rows>(weights, across, along, y[summed.begin] + j, summed.size(),
                             sums[row] + j, sums.pitch, true, nullptr, y.pitch);
  if (j < y.features)
    multiply_tile<tile_rows, false>(weights, across, along, y[summed.begin] + j, summed.size(),
                                    sums[row] + j, sums.pitch, true, nullptr, y.pitch);
}

/// e^x for x <= 0. A weight too small to matter is zero, since subnormal products can be slow.
template <class V>
SSMC_INLINE V weight_of(V x) {
  if constexpr (sizeof(x[0]) == sizeof(double)) {
    alignas(64) double all[lanes<double>];
    store(all, x);
    SSMC_EACH (v, FixedRun<lanes<double>>{})
      all[v] = exp(all[v]);
    return load(all);
  } else {
    const V shifted = fma(x, log2_e, rounder), n = shifted - rounder;
    const V r = fma(n, -ln2_low, fma(n, -ln2_high, x));
    const V power = V((Vector<uint32_t>(shifted) << 23) + to_bits(1.0F));
    return x < -70.0F ? V{} : exp_near_zero(r) * power;
  }
}

/// The stage of the scores behind a function pointer, which keeps the kernels from being compiled
/// for each. It adds the bias to a run of scores, and gives their factors.
template <class T>
struct Scores {
  const void *stage;
  void (*apply)(const void *, Index head, Index query, Range keys, T *scores, T *keep);
  bool drops;

  /// Finishes the scores of one query for the keys `own` of a block, and returns the whole vectors
  /// that hold them. The rest of those vectors is masked.
  Range finish(Index head, Index query, Range own, Range block, T *scores, T *keep) const {
    const Range run{own.begin - block.begin, own.end - block.begin};
    const Range whole{run.begin / lanes<T> * lanes<T>, round_up(run.end, lanes<T>)};
    if (apply)
      apply(stage, head, query, own, scores + run.begin, keep + run.begin);
    Vector<T> place{};
    SSMC_UNROLL
    for (int i = 0; i < lanes<T>; ++i)
      place[i] = T(i);
    for (const Index edge : {whole.begin, whole.end - lanes<T>}) {
      const auto inside = (place >= T(run.begin - edge)) & (place < T(run.end - edge));
      store(scores + edge, inside ? load(scores + edge) : broadcast(T(-__builtin_inf())));
      if (drops)
        store(keep + edge, inside ? load(keep + edge) : Vector<T>{});
    }
    return whole;
  }
};

template <class T, bool Biased, bool Drops, class Stage>
Scores<T> scores_of(const Stage &stage) {
  struct Adding {
    T *scores, *keep;
    SSMC_INLINE void operator()(int k, int v, T x) const {
      if (k == 0 && Biased)
        scores[v] += x;
      if (k == 1 && Drops)
        keep[v] = x;
    }
  };
  const auto apply =
      +[](const void *erased, Index head, Index query, Range keys, T *scores, T *keep) {
        const Stage own = *static_cast<const Stage *>(erased);
        own(Run{int(keys.size())}, head, query, keys.begin, Nothing{}, Adding{scores, keep});
      };
  return {&stage, Biased || Drops ? apply : nullptr, Drops};
}

/// Zeroes what `wanted` has of a row of scores beyond `done`.
template <class T>
SSMC_INLINE void clear_around(T *row, Range done, Range wanted) {
  for (Index j = wanted.begin / lanes<T> * lanes<T>; j < wanted.end; j += lanes<T>)
    if (j < done.begin || j >= done.end)
      store(row + j, Vector<T>{});
}

} // namespace ssmc::cpu::attending
