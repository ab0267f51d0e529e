// store(batch, query, 0) takes, for each value that `score` makes of the product
//   sum over k of queries(batch, query, k) * codes(batch, code, k),
// the code at which it is largest, as ssm.argmax does. Bit s of `Unique` is that op's for value s.
//
// Layout:    a block of queries is packed once and stays in L2, side by side in vectors, so each
//            lane keeps its own leader. Codes pass through L1 a strip at a time, as they lie.
// Ownership: a thread has whole blocks. When those are few it has a share of a block's codes, and
//            the leaders of the shares meet afterwards.
// Cost:      2 * depth operations and one call of `score` for each pair.
#pragma once

#include "common/ranking.h"
#include "cpu/gemm.h"

namespace ssmc::cpu {
namespace searching {

/// The leaders of a block's queries, [score][query]. A place's sign bit marks a tie.
template <class T>
struct Leaders {
  T *values;
  int32_t *places;

  Leaders(Pieces &&memory, Index count)
      : values(memory.take<T>(count)), places(memory.take<int32_t>(count)) {}
  static Index bytes(Index count) { return 2 * whole_lines<int32_t>(count) * Index(sizeof(T)); }

  SSMC_INLINE void offer(Index at, Run run, const T *scores, int32_t code, bool first) const {
    T *const best = values + at;
    int32_t *const place = places + at;
    const int32_t restart = first;
    SSMC_EACH (v, run) {
      const T x = scores[v], old = best[v];
      const int32_t wins = restart | (int32_t(!(x <= old)) & int32_t(!__builtin_isnan(old)));
      const int32_t kept = place[v] | (x == old ? INT32_MIN : 0);
      best[v] = wins ? x : old;
      place[v] = wins ? code : kept;
    }
  }

  Leader<T> operator[](Index i) const { return {values[i], places[i] & INT32_MAX, places[i] < 0}; }
};

template <class T, class Queries, class Codes, class Score>
struct Worker {
  static constexpr int depth_step = product::most_depth<T>, pitch = product::strip_pitch<T>;
  SearchShape shape;
  Index width;
  Queries queries;
  Codes codes;
  Score score;
  T *panels = nullptr, *lines = nullptr, *strip = nullptr, *products = nullptr, *scores = nullptr;

  Index take(Pieces memory) {
    panels = memory.take<T>(width * shape.depth);
    lines = memory.take<T>(tile_columns<T> * depth_step);
    strip = memory.take<T>(tile_rows * pitch);
    products = memory.take<T>(tile_rows * width);
    scores = memory.take<T>(Score::outputs * width);
    return memory.used;
  }

  [[gnu::noinline]] void pack(Index batch, Range rows) const {
    for (Index row = rows.begin; row < rows.end; row += tile_columns<T>)
      for (Index k = 0; k < shape.depth; k += depth_step) {
        const Index count = min(tile_columns<T>, rows.end - row);
        const Run run{int(min(depth_step, shape.depth - k))};
        for (Index i = 0; i < count; ++i)
          queries(run, batch, row + i, k, Nothing{}, Give<T>{lines + i * depth_step});
        product::pack_panels<T, T>({lines, 0, 0, 0, depth_step, 1, depth_step, 1}, 0, 0, {0, count},
                                   {0, run.count},
                                   panels + (row - rows.begin) * shape.depth + k * tile_columns<T>);
      }
  }

  [[gnu::noinline]] void multiply(Index batch, Range own, Index count, PrefetchQueue &queue) const {
    for (Index k = 0; k < shape.depth; k += depth_step) {
      const Run run{int(min(depth_step, shape.depth - k))};
      queue.reset();
      for (Index code = own.begin; code < own.end; ++code) {
        codes(run, batch, code, k, Nothing{}, Give<T>{strip + (code - own.begin) * pitch});
        if (code + tile_rows < shape.codes)
          codes(QueueRun{&queue, run.count}, batch, code + tile_rows, k, Nothing{}, Give<T>{});
      }
      for (Index i = 0; i < count; i += tile_columns<T>)
        product::multiply_strip(strip, true, own.size(),
                                panels + i * shape.depth + k * tile_columns<T>, run.count,
                                products + i, width, k > 0, queue);
    }
  }

  [[gnu::noinline]] void run(Index batch, Range rows, Range range, Leaders<T> leaders) const {
    pack(batch, rows);
    clear(strip, tile_rows * pitch);
    PrefetchQueue queue;
    const Score stage = score;
    const Run run{int(rows.size())};
    for (Index first = range.begin; first < range.end; first += tile_rows) {
      const Range own{first, min(first + tile_rows, range.end)};
      multiply(batch, own, run.count, queue);
      for (Index code = first; code < own.end; ++code) {
        stage(run, batch, rows.begin, code, Take<T>{products + (code - first) * width},
              Give<T>{scores, width});
        for (int s = 0; s < Score::outputs; ++s)
          leaders.offer(s * width, run, scores + s * width, int32_t(code), code == range.begin);
      }
    }
  }
};

} // namespace searching

template <class T, unsigned Unique, class Queries, class Codes, class Score, class Store>
Status search(const Launch &launch, SearchShape shape, const Queries &queries, const Codes &codes,
              const Score &score, const Store &store) {
  using Leaders = searching::Leaders<T>;
  constexpr int count = Score::outputs;
  const Index fit =
      min(product::most_columns, product::block_bytes / Index(sizeof(T)) / shape.depth);
  const Index width =
      tile_columns<T> *
      product::Problem<T, T>::even(ceil_div(shape.queries, tile_columns<T>), fit / tile_columns<T>);
  const Index across = ceil_div(shape.queries, width), blocks = shape.batch * across;
  const Index work =
      blocks * width * shape.codes * (shape.depth / product::products_per_element + 1);
  const int shares = blocks < 2 * launch.threads ? count_parts(launch, work, shape.codes / 64) : 1;
  const int parts = count_parts(launch, work, blocks * shares);

  searching::Worker<T, Queries, Codes, Score> blank{shape, width, queries, codes, score};
  const Index each = blank.take({nullptr}), leader_bytes = Leaders::bytes(count * width);
  if (launch.measuring(parts * each + blocks * shares * leader_bytes))
    return nullptr;
  char *const workspace = static_cast<char *>(launch.workspace);
  const auto leaders = [&](Index item) {
    return Leaders({workspace + parts * each + item * leader_bytes}, count * width);
  };
  const auto rows_of = [&](Index block) {
    return Range{block % across * width, min(shape.queries, (block % across + 1) * width)};
  };

  parallel(launch, parts, [&](int part) {
    auto worker = blank;
    worker.take({workspace + part * each});
    const Range items = share(blocks * shares, part, parts);
    for (Index item = items.begin; item < items.end; ++item)
      worker.run(item / shares / across, rows_of(item / shares),
                 share(shape.codes, item % shares, shares, tile_rows), leaders(item));
  });

  const int finishers = count_parts(launch, blocks * width * shares, blocks);
  parallel(launch, finishers, [&](int part) {
    const Range range = share(blocks, part, finishers);
    for (Index block = range.begin; block < range.end; ++block)
      for (Index row = rows_of(block).begin, i = 0; row < rows_of(block).end; ++row, ++i) {
        Index places[count];
        for (int s = 0; s < count; ++s) {
          Leader<T> leader;
          for (Index item = block * shares; item < (block + 1) * shares; ++item)
            leader.offer(leaders(item)[s * width + i]);
          places[s] = leader.result(Unique >> s & 1U);
        }
        store(FixedRun<1>{}, block / across, row, 0, Take<Index>{places, 1}, Nothing{});
      }
  });
  return nullptr;
}

} // namespace ssmc::cpu
