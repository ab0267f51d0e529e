// search: store(batch, query, 0) takes, for each value that `score` makes of the product
//   sum over k of queries(batch, query, k) * codes(batch, code, k),
// the code at which it is largest. If bit s of `Unique` is set, a tie in value s gives -1.
//
// Tensor cores give each product within a known error. A score is monotone in its product, so the
// two ends of that interval bound it. Every code that may still win is then computed
// again in T, and only those values decide.
//
// Layout     The operands are packed as in search_pack.h. Each 64 codes of a query leave one
//            CodeBounds in the workspace.
// Ownership  A block has a tile of products as in mma_gemm.h, of which a thread then bounds one
//            query's. In the last launch a warp has a query.
// Cost       2 * depth operations and two calls of `score` for each pair; a read of both lines for
//            each code that is computed again, which is all of them if they are all alike.
#pragma once

#include "common/ranking.h"
#include "product/cuda/mma_gemm.h"
#include "search/cuda/search_pack.h"

namespace ssmc::cuda {

/// The bounds on one score of one query, over a group of 64 adjacent codes.
template <class T>
struct alignas(8) CodeBounds {
  static constexpr int codes = 64;
  uint64_t open = 0;        ///< The codes that may win, and whose scores are not known.
  T floor = -T(INFINITY);   ///< Some code scores at least this.
  T ceiling = -T(INFINITY); ///< No open code scores more.
  Leader<T, int8_t> known;  ///< The best code whose two bounds are equal, as for a masked code.

  SSMC_INLINE void offer(int code, T a, T b) {
    const bool unbounded = a != a || b != b; // NOLINT(misc-redundant-expression)
    const T low = unbounded ? -T(INFINITY) : least(a, b),
            high = unbounded ? T(INFINITY) : most(a, b);
    if (high < floor)
      return;
    if (low > ceiling)
      open = 0;
    floor = most(floor, low);
    if (low == high) {
      known.offer({low, int8_t(code)});
    } else {
      open |= uint64_t(1) << unsigned(code);
      ceiling = most(ceiling, high);
    }
  }
};

template <class T, class Score>
struct BoundScores {
  struct Unused {
    static constexpr int inner = 2, width = 4;
  };
  static constexpr int side = MmaTile::threads;
  using Product = MmaGemm<Half, 1, side, Unused>;
  static constexpr int threads = Product::threads, resident = Product::resident;
  static constexpr int shared_bytes = Product::shared_bytes, count = Score::outputs;
  Product product;
  const LineSize<T> *query_sizes, *code_sizes;
  T error; ///< Bounds a product's error, relative to the product of the two lines' lengths.
  Index per_query;
  CodeBounds<T> *bounds; ///< [batch][query][score][per_query]
  Score score;

  SSMC_INLINE void operator()(Index block) const {
    const auto origin = product.locate(block);
    typename Product::Sums sums = {};
    product.template accumulate<true>(origin, sums);
    Product::stage_sums(sums);
    if (origin.row + thread_index() >= product.rows.extent)
      return;
#pragma unroll 1
    for (int first = 0; first < side && origin.column + first < product.columns.extent;
         first += CodeBounds<T>::codes)
      bound(origin, first);
  }

  SSMC_INLINE void bound(const typename Product::Origin &origin, int first) const {
    const Index query = origin.row + thread_index(),
                line = origin.batch * product.rows.extent + query;
    const Index code = origin.column + first;
    const int codes = int(least<Index>(CodeBounds<T>::codes, product.columns.extent - code));
    const LineSize<T> own = query_sizes[line];
    const LineSize<T> *const theirs = code_sizes + origin.batch * product.columns.extent + code;
    CodeBounds<T> found[count];
#pragma unroll 1
    for (int j = 0; j < codes; j += 4) {
      const auto sums = load_as<Vector<float, 4>>(Product::staged(thread_index(), first + j));
      Values<T, 1, 4> below, above;
#pragma unroll
      for (int v = 0; v < 4; ++v) {
        const LineSize<T> other = theirs[least(j + v, codes - 1)];
        const T centre = T(sums.at[v]) * own.scale * other.scale;
        const T margin = error * own.length * other.length;
        below.at[0][v] = centre - margin;
        above.at[0][v] = centre + margin;
      }
      Values<T, count, 4> a{}, b{};
      call<4>(score, codes - j, origin.batch, query, code + j, below.in(), a.out());
      call<4>(score, codes - j, origin.batch, query, code + j, above.in(), b.out());
#pragma unroll
      for (int i = 0; i < 4 * count; ++i)
        if (j + i % 4 < codes)
          found[i / 4].offer(j + i % 4, a.at[i / 4][i % 4], b.at[i / 4][i % 4]);
    }
#pragma unroll
    for (int s = 0; s < count; ++s)
      bounds[(line * count + s) * per_query + code / CodeBounds<T>::codes] = found[s];
  }
};

template <class T, unsigned Unique, class Queries, class Codes, class Score, class Store>
struct PickWinners {
  static constexpr int threads = 128, resident = 0, shared_bytes = 0, warps = threads / warp_size;
  static constexpr int count = Score::outputs;
  SearchShape shape;
  Divisor lines;
  Index per_query;
  const CodeBounds<T> *bounds;
  Queries queries;
  Codes codes;
  Score score;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const Index line = block * warps + warp_index();
    const auto [batch, query] = lines.divide(line);
    if (batch >= shape.batch)
      return;
    Values<Index, count, 1> places;
#pragma unroll
    for (int s = 0; s < count; ++s)
      places.at[s][0] =
          winner(batch, query, s, bounds + (line * count + s) * per_query).result(Unique >> s & 1U);
    if (lane_index() == 0)
      store(Run<1>{1}, batch, query, 0, places.in(), Nothing{});
  }

  SSMC_INLINE Leader<T> winner(Index batch, Index query, int s, const CodeBounds<T> *own) const {
    T floor = -T(INFINITY);
    Leader<T> leader;
    for (Index i = lane_index(); i < per_query; i += warp_size) {
      const CodeBounds<T> group = own[i];
      floor = most(floor, group.floor);
      if (group.known.index >= 0)
        leader.offer(
            {group.known.value, i * CodeBounds<T>::codes + group.known.index, group.known.tied});
    }
    floor = across_warp<Combine::Max>(floor);
    for (int mask = 1; mask < warp_size; mask *= 2)
      leader.offer({shuffle_xor(leader.value, mask), shuffle_xor(leader.index, mask),
                    shuffle_xor(int(leader.tied), mask) != 0});

    for (Index first = 0; first < per_query; first += warp_size) {
      const Index i = first + lane_index();
      const bool may_win = i < per_query && own[i].open != 0 && own[i].ceiling >= floor;
      auto candidates = across_warp<Combine::Sum>(unsigned(may_win) << unsigned(lane_index()));
      for (; candidates != 0; candidates &= candidates - 1) {
        const Index group = first + lowest_bit(candidates);
        for (uint64_t open = own[group].open; open != 0; open &= open - 1) {
          const Index code = group * CodeBounds<T>::codes + lowest_bit(open);
          leader.offer({exact(batch, query, code).at[s][0], code});
        }
      }
    }
    return leader;
  }

  SSMC_INLINE Values<T, count, 1> exact(Index batch, Index query, Index code) const {
    T sum = 0;
    for (Index k = 4 * lane_index(); k < shape.depth; k += 4 * warp_size) {
      const auto x = load_values<T, 1, 4>(queries, shape.depth - k, batch, query, k);
      const auto y = load_values<T, 1, 4>(codes, shape.depth - k, batch, code, k);
#pragma unroll
      for (int v = 0; v < 4; ++v)
        sum += x.at[0][v] * y.at[0][v];
    }
    const Values<T, 1, 1> product{{{across_warp<Combine::Sum>(sum)}}};
    Values<T, count, 1> scores;
    score(Run<1>{1}, batch, query, code, product.in(), scores.out());
    return scores;
  }
};

template <class T, unsigned Unique, class Queries, class Codes, class Score, class Store>
Status search(const Launch &launch, SearchShape shape, const Queries &queries, const Codes &codes,
              const Score &score, const Store &store) {
  using First = BoundScores<T, Score>;
  using Last = PickWinners<T, Unique, Queries, Codes, Score, Store>;
  Workspace workspace(launch);
  const PackedLines<T> left(workspace, shape.batch, shape.queries, shape.depth);
  const PackedLines<T> right(workspace, shape.batch, shape.codes, shape.depth);
  const Index lines = shape.batch * shape.queries,
              per_query = ceil_div(shape.codes, CodeBounds<T>::codes);
  auto *const bounds = workspace.take<CodeBounds<T>>(lines * Score::outputs * per_query);
  SSMC_TRY(pack_lines(launch, shape.batch, shape.depth, left, queries));
  SSMC_TRY(pack_lines(launch, shape.batch, shape.depth, right, codes));

  const typename First::Product product({shape.batch, shape.queries, shape.codes, left.pitch, 1},
                                        left.as_rows(), right.as_columns(), {});
  // Both factors are rounded to 11 bits, and each addition may truncate, here and in the recheck.
  const T error = T(0x1.04p-10) + T(shape.depth) * T(0x1p-22);
  SSMC_TRY(start(launch, product.tiles(),
                 First{product, left.sizes, right.sizes, error, per_query, bounds, score}));
  return start(launch, ceil_div(lines, Last::warps),
               Last{shape, shape.queries, per_query, bounds, queries, codes, score, store});
}

} // namespace ssmc::cuda
