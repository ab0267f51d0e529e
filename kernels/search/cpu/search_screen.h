// One thread's part of a float32 search, with products in int16, which run twice as fast.
//
// Each query and code is scaled to the Euclidean length K and rounded to int16. That moves it by at
// most sqrt(depth) / 2, and a product by about K sqrt(depth). A score is monotone in its product,
// so the ends of that interval bound it. A code whose bounds lie above the leader's replaces it,
// and one below is dropped. If they overlap, both are recomputed in float32, as `Exact` would.
#pragma once

#include "reduction/cpu/combine.h"
#include "search/cpu/search_exact.h"

namespace ssmc::cpu::searching {

template <unsigned Unique, class Exact>
struct Screen {
  static constexpr int outputs = decltype(Exact::score)::outputs, columns = tile_columns<float>;
  static constexpr int depth_step = Exact::depth_step, pitch = Exact::pitch;
  /// K in the comment above. Its square, and so any product, fits in int32.
  static constexpr float length = 32000;
  const Exact &exact;
  Index depth = exact.shape.depth, width = exact.width;
  /// An int32 holds elements k and k + pairs of a line.
  Index pairs = ceil_div(depth, 2);
  /// The bound on a product's error. The second term covers rounding in float32.
  float error =
      1.01F * length * ssmc::sqrt(float(depth)) + length * length * 0x1p-23F * float(depth + 8);
  int32_t *panels = nullptr, *strips = nullptr, *sums = nullptr;
  float *line = nullptr, *units = nullptr, *ends = nullptr, *others = nullptr;
  /// [score][query]: a score below this cannot win or tie. `Leaders::values` has the upper bounds.
  float *thresholds = nullptr;

  static bool is_faster(SearchShape shape) {
    // The cheaper products must outweigh calling `score` twice. They save less with AVX2.
    constexpr int least = vector_bytes == 64 ? 48 : 112;
    return shape.codes >= 256 && shape.queries >= 16 && shape.depth >= least && shape.depth <= 8192;
  }

  void take(Allocator &memory) {
    panels = memory.take<int32_t>(width * pairs);
    strips = memory.take<int32_t>(ceil_div(pairs, depth_step) * tile_rows * pitch);
    sums = memory.take<int32_t>(tile_rows * width);
    line = memory.take<float>(depth + lanes<float>);
    units = memory.take<float>(width);
    ends = memory.take<float>(2 * width);
    others = memory.take<float>(outputs * width);
    thresholds = memory.take<float>(outputs * width);
  }

  /// The value of one int16 step of a line with this sum of squares, or NaN if that is not finite.
  /// The lower limit covers lines so short that their squares may have underflowed.
  static SSMC_INLINE float unit_of(float squares) {
    return maximum(ssmc::sqrt(squares), 0x1p-40F) / length + 0 * squares;
  }

  static SSMC_INLINE int32_t pair_of(float low, float high) {
    // Adding this leaves the nearest integer in the lowest bits.
    const auto bits = [](float x) { return __builtin_bit_cast(uint32_t, x + 0x1.8p23F); };
    return int32_t((bits(low) & 0xffffU) | bits(high) << 16U);
  }

  [[gnu::noinline]] void round_queries(Index count) const {
    for (Index i = 0; i < count; i += columns) {
      const float *const from = exact.panels + i * depth;
      float squares[columns] = {}, scales[columns];
      for (Index k = 0; k < depth; ++k)
        SSMC_EACH (v, FixedRun<columns>{})
          squares[v] = fma(from[k * columns + v], from[k * columns + v], squares[v]);
      SSMC_EACH (v, FixedRun<columns>{}) {
        units[i + v] = unit_of(squares[v]);
        scales[v] = 1 / units[i + v];
      }
      for (Index k = 0; k < pairs; ++k) {
        const float present = k + pairs < depth ? 1 : 0;
        const float *const low = from + k * columns, *const high =
                                                         from + min(k + pairs, depth - 1) * columns;
        int32_t *const to = panels + i * pairs + k * columns;
        SSMC_EACH (v, FixedRun<columns>{})
          to[v] = pair_of(low[v] * scales[v], high[v] * present * scales[v]);
      }
    }
  }

  /// Rounds a code to int16 in `row`, and returns the value of one int16 step.
  SSMC_INLINE float round_code(Index batch, Index code, int32_t *row) const {
    exact.codes(Run{int(depth)}, batch, code, 0, Nothing{}, Give<float>{line});
    Vector<float> squares = {};
    for (Index k = 0; k < depth; k += lanes<float>)
      squares = fma(load(line + k), load(line + k), squares);
    const float unit = unit_of(fold_lanes<Combine::Sum, float>(squares)), scale = 1 / unit;
    for (Index k = 0; k < pairs; k += depth_step, row += tile_rows * pitch) {
      const float *const low = line + k, *const high = low + pairs;
      SSMC_EACH (v, Run{int(min(depth_step, pairs - k))})
        row[v] = pair_of(low[v] * scale, high[v] * scale);
    }
    return unit;
  }

  [[gnu::noinline]] void multiply(Index batch, Range own, Index count, float *code_units) const {
    PrefetchQueue queue;
    for (Index code = own.begin; code < own.end; ++code) {
      code_units[code - own.begin] = round_code(batch, code, strips + (code - own.begin) * pitch);
      if (code + tile_rows < exact.shape.codes)
        exact.codes(QueueRun{&queue, depth}, batch, code + tile_rows, 0, Nothing{}, Give<float>{});
    }
    for (Index k = 0; k < pairs; k += depth_step)
      for (Index i = 0; i < count; i += columns)
        product::multiply_strip(strips + k / depth_step * tile_rows * pitch, true, own.size(),
                                panels + i * pairs + k * columns, min(depth_step, pairs - k),
                                sums + i, width, k > 0, queue);
  }

  /// Scores both ends of each product's interval, into `exact.scores` and `others`.
  SSMC_INLINE void bound(Index batch, Range rows, Index code, const int32_t *sum,
                         float unit) const {
    const Run run{int(rows.size())};
    const float margin = error, *const own = units;
    float *const low = ends, *const high = ends + width;
    SSMC_EACH (v, run) {
      const float scale = own[v] * unit;
      low[v] = (float(sum[v]) - margin) * scale;
      high[v] = (float(sum[v]) + margin) * scale;
    }
    exact.rank(batch, rows.begin, run.count, code, low, exact.scores);
    exact.rank(batch, rows.begin, run.count, code, high, others);
  }

  /// Replaces the leader's bounds by its exact score, and compares that with `code`'s exact score.
  [[gnu::noinline]] void resolve(Index batch, Range rows, Index query, int score, int32_t code,
                                 Leaders<float> leaders) const {
    const Index at = score * width + query;
    Leader<float> leader = leaders[at];
    if (thresholds[at] < leader.value)
      leader.value = exact.one(batch, rows, query, leader.index, score);
    if (code != leader.index)
      leader.offer({exact.one(batch, rows, query, code, score), code});
    leaders.values[at] = leader.value;
    leaders.places[at] = int32_t(leader.index) | (leader.tied ? INT32_MIN : 0);
    const bool ties_matter = (Unique >> unsigned(score) & 1U) && !leader.tied;
    thresholds[at] =
        ties_matter ? leader.value : __builtin_nextafterf(leader.value, __builtin_inff());
  }

  /// Offers one code to all queries, and returns how many of them needed exact scores.
  SSMC_INLINE int offer(Index batch, Range rows, int score, int32_t code, bool first,
                        Leaders<float> leaders) const {
    const Index at = score * width;
    const float *const ones = exact.scores + at, *const twos = others + at;
    int resolved = 0;
    for (int i = 0, count = int(rows.size()); i < count; i += lanes<float>) {
      const Vector<float> a = load(ones + i), b = load(twos + i),
                          threshold = load(thresholds + at + i);
      const auto open = ~((a < threshold) & (b < threshold));
      if (!signs(open))
        continue;
      const Vector<float> low = a < b ? a : b, high = a < b ? b : a;
      const Vector<float> ceiling = load(leaders.values + at + i);
      // If a bound is infinite, the exact score may be NaN, so it has to be computed.
      const auto leads = open & (first ? low == low : low > ceiling) & (high < __builtin_inff());
      store(thresholds + at + i, leads ? low : threshold);
      store(leaders.values + at + i, leads ? high : ceiling);
      store(leaders.places + at + i, leads ? broadcast(code) : load(leaders.places + at + i));
      for (unsigned left = signs(open & ~leads); left; left &= left - 1, ++resolved)
        if (const int query = i + __builtin_ctz(left); query < count)
          resolve(batch, rows, query, score, code, leaders);
    }
    return resolved;
  }

  /// Offers the codes of `range` until too many need exact scores, and returns where it stopped.
  /// The leaders' values are exact if it stopped early, or if the codes are `shared` among threads.
  [[gnu::noinline]] Index run(Index batch, Range rows, Range range, Leaders<float> leaders,
                              bool shared) const {
    const Index count = rows.size();
    round_queries(count);
    clear(line + depth, lanes<float>);
    clear(strips, ceil_div(pairs, depth_step) * tile_rows * pitch);
    clear(exact.scores, outputs * width);
    clear(others, outputs * width);
    for (Index at = 0; at < outputs * width; ++at) {
      // Any score passes the first threshold, except in the lanes that are only padding.
      thresholds[at] = at % width < count ? -__builtin_inff() : __builtin_inff();
      leaders.values[at] = __builtin_inff();
      leaders.places[at] = int32_t(range.begin);
    }
    // One exact score costs about as much time as int16 saves on 500 pairs.
    Index next = range.begin, credit = 2 * outputs * count;
    while (next < range.end && credit > 0) {
      const Range own{next, min(next + tile_rows, range.end)};
      float code_units[tile_rows];
      multiply(batch, own, count, code_units);
      for (; next < own.end; ++next) {
        bound(batch, rows, next, sums + (next - own.begin) * width, code_units[next - own.begin]);
        for (int s = 0; s < outputs; ++s)
          credit -= offer(batch, rows, s, int32_t(next), next == range.begin, leaders);
      }
      credit += ceil_div(count * tile_rows, 512);
    }
    for (int s = 0; s < outputs && (shared || next < range.end); ++s)
      for (Index query = 0; query < count; ++query)
        resolve(batch, rows, query, s, int32_t(leaders[s * width + query].index), leaders);
    return next;
  }
};

} // namespace ssmc::cpu::searching
