// One thread's part of a search, with every product computed in T.
#pragma once

#include "common/ranking.h"
#include "product/cpu/gemm.h"

namespace ssmc::cpu::searching {

/// The best code so far for each query of a block, as [score][query]. A place's sign marks a tie.
template <class T>
struct Leaders {
  T *values;
  int32_t *places;

  Leaders(Allocator &&memory, Index count)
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
struct Exact {
  static constexpr int depth_step = product::most_depth<T>, pitch = product::strip_pitch<T>;
  SearchShape shape;
  Index width;
  Queries queries;
  Codes codes;
  Score score;
  T *panels = nullptr, *lines = nullptr, *strip = nullptr, *products = nullptr, *scores = nullptr;

  void take(Allocator &memory) {
    panels = memory.take<T>(width * shape.depth);
    lines = memory.take<T>(tile_columns<T> * depth_step);
    strip = memory.take<T>(tile_rows * pitch);
    products = memory.take<T>(max(tile_rows, Score::outputs) * width);
    scores = memory.take<T>(Score::outputs * width);
  }

  [[gnu::noinline]] void pack(Index batch, Range rows) const {
    clear(strip, tile_rows * pitch);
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

  /// Turns the products of one code with `count` queries from `row` into scores, as [score][width].
  [[gnu::noinline]] void rank(Index batch, Index row, int count, Index code, const T *from,
                              T *to) const {
    const Score stage = score;
    stage(Run{count}, batch, row, code, Take<T>{from}, Give<T>{to, width});
  }

  /// Score `which` of one query and code. It rounds exactly as `run` does, so that equal codes tie.
  [[gnu::noinline]] T one(Index batch, Range rows, Index query, Index code, int which) const {
    const Index first = query - query % tile_columns<T>;
    alignas(64) T sums[tile_rows * tile_columns<T>];
    PrefetchQueue queue;
    for (Index k = 0; k < shape.depth; k += depth_step) {
      const Run run{int(min(depth_step, shape.depth - k))};
      codes(run, batch, code, k, Nothing{}, Give<T>{strip});
      product::multiply_strip(strip, true, 1, panels + first * shape.depth + k * tile_columns<T>,
                              run.count, sums, tile_columns<T>, k > 0, queue);
    }
    rank(batch, rows.begin + first, int(min(tile_columns<T>, rows.size() - first)), code, sums,
         products);
    return products[which * width + query - first];
  }

  /// Offers the codes of `range` to the packed queries. `fresh` leaders have had no offer yet.
  [[gnu::noinline]] void run(Index batch, Range rows, Range range, Leaders<T> leaders,
                             bool fresh) const {
    PrefetchQueue queue;
    const Run run{int(rows.size())};
    for (Index first = range.begin; first < range.end; first += tile_rows) {
      const Range own{first, min(first + tile_rows, range.end)};
      multiply(batch, own, run.count, queue);
      for (Index code = first; code < own.end; ++code) {
        rank(batch, rows.begin, run.count, code, products + (code - first) * width, scores);
        for (int s = 0; s < Score::outputs; ++s)
          leaders.offer(s * width, run, scores + s * width, int32_t(code),
                        fresh && code == range.begin);
      }
    }
  }
};

} // namespace ssmc::cpu::searching
