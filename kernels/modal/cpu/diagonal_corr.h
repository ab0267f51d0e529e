// store(0, h, n) takes the sums over b and s <= t of y[b, h, t] u[b, h, s] times z^(t - s) and
// times (t - s) z^(t - s), for z = exp(x[h, n]), and then the plain sum over s = t.
//
// Pairs within a chunk (chunks.h) are gathered in a 32 x 32 matrix, whose diagonals are the lags.
// For the others, t - s = i + 1 + j, with i counted from the start of y's chunk and j back from the
// step before it. So each chunk gives G = sum y z^i and G' = sum i y z^i, the state holds
// S = sum u z^j and S' = sum j u z^j, and the two sums are z G S and z (G S + G' S + G S').
//
// Layout:    each channel of a tile has one table of [z^j, j z^j], which serves u once its chunks
//            are mirrored, and its matrix, state and totals.
// Ownership: a thread has whole tiles. When tiles are few it has a share of one tile's batch, and
//            the shares are added in order afterwards.
// Cost:      only the stages' bytes reach memory; 32 + 8 * modes multiply-adds for each element.
#pragma once

#include "modal/cpu/chunks.h"

namespace ssmc::cpu {
namespace chunks {

template <class T>
class Correlator {
public:
  /// `results` is [channel][5][modes].
  Correlator(const Problem<T> &p, Allocator &memory)
      : results(memory.take<double>(channels * 5 * p.modes)), p(p),
        tables(memory.take<T>(channels * chunk * 2 * p.state)),
        powers(memory.take<double>(channels * (chunk + 1) * p.state)),
        carried(memory.take<double>(channels * carried_values)),
        projected(memory.take<T>(2 * segment_chunks * 2 * p.state)),
        pairs(memory.take<T>(chunk * chunk)), rows(memory.take<T>(2 * Rows<T>::values)) {}

  template <class Modes, class Later, class Earlier>
  void run(Index tile, Range batches, const Modes &modes, const Later &later,
           const Earlier &earlier) {
    const Rows<T> first = p.rows(0, tile, 0);
    clear(carried, channels * carried_values);
    for (int c = 0; c < first.width; ++c) {
      clear(results, p.state);
      modes(Run{int(p.shape.modes)}, 0, first.channel + c, 0, Nothing{},
            Give<double>{results, p.modes});
      build_table(c, results);
    }
    for (Index batch = batches.begin; batch < batches.end; ++batch)
      for (Index number = 0; number < p.segments; ++number) {
        const Rows<T> window = p.rows(batch, tile, number);
        window.template move<true>(later, rows);
        window.template move<true>(earlier, rows + Rows<T>::values);
        for (int c = 0; c < window.width; ++c)
          advance(c, int(ceil_div(window.length, chunk)), number == 0);
      }
    for (int c = 0; c < first.width; ++c)
      finish(c);
  }

  double *results;

private:
  static constexpr int channels = Rows<T>::channels;
  using Number = Complex<double>;

  T *table(int c) const { return tables + c * chunk * 2 * p.state; }
  double *power(int c, int j) const { return powers + (c * (chunk + 1) + j) * p.state; }
  /// Parts 0 to 3 are S, S' and the two totals, each laid out like a state. Part 4 has the lags.
  double *own(int c, int which) const { return carried + c * carried_values + which * p.state; }

  template <class X>
  static SSMC_INLINE Number get(const X *state, Index modes, int m) {
    return {state[m], state[modes + m]};
  }
  static SSMC_INLINE void put(double *state, Index modes, int m, Number x) {
    state[m] = flushed<double>(x.re);
    state[modes + m] = flushed<double>(x.im);
  }

  [[gnu::noinline]] void build_table(int c, const double *x) {
    p.tabulate(x, power(c, 0));
    for (int j = 0; j < chunk; ++j) {
      T *row = table(c) + j * 2 * p.state;
      const double *from = power(c, j);
      const Index count = p.state;
      SSMC_EACH (i, Run{int(count)}) {
        row[i] = flushed<T>(from[i]);
        row[count + i] = flushed<T>(j * from[i]);
      }
    }
  }

  [[gnu::noinline]] void advance(int c, int count, bool fresh) {
    const Index n = p.modes, width = 2 * p.state;
    const T *y = rows + c * Rows<T>::pitch, *u = y + Rows<T>::values;
    multiply_small(y, 1, chunk, u, chunk, pairs, chunk, {chunk, chunk, count}, false);
    double *lags = own(c, 4); // Lag l is at chunk - 1 - l.
    for (int t = 0; t < chunk; ++t) {
      SSMC_EACH (s, Run{t + 1})
        lags[chunk - 1 - t + s] += pairs[t * chunk + s];
    }

    T *later = projected, *earlier = projected + segment_chunks * width;
    multiply_small(y, chunk, 1, table(c), width, later, width, {count, width, chunk}, false);
    multiply_small(u + chunk - 1, chunk, -1, table(c), width, earlier, width, {count, width, chunk},
                   false);
    double *state = own(c, 0), *lagged = own(c, 1), *plain = own(c, 2), *weighted = own(c, 3);
    const double *leaps = power(c, chunk);
    if (fresh)
      clear(state, width);
    for (int i = 0; i < count; ++i, later += width, earlier += width) {
      SSMC_EACH (m, Run{int(n)}) {
        const Number s = get(state, n, m), s1 = get(lagged, n, m), leap = get(leaps, n, m);
        const Number g = get(later, n, m), g1 = get(later + 2 * n, n, m);
        put(plain, n, m, plus_product(get(plain, n, m), g, s));
        put(weighted, n, m, plus_product(plus_product(get(weighted, n, m), g1, s), g, s1));
        put(state, n, m, plus_product(get(earlier, n, m), leap, s));
        put(lagged, n, m,
            plus_product(get(earlier + 2 * n, n, m), leap, plus_scaled(s1, s, double(chunk))));
      }
    }
  }

  [[gnu::noinline]] void finish(int c) {
    const Index n = p.modes;
    const double *lags = own(c, 4);
    double *sums = results + c * 5 * n;
    for (int m = 0; m < n; ++m) {
      const Number z = get(power(c, 1), n, m);
      Number plain = z * get(own(c, 2), n, m), weighted = plain + z * get(own(c, 3), n, m);
      for (int l = 0; l < chunk; ++l) {
        const Number term = scaled(get(power(c, l), n, m), lags[chunk - 1 - l]);
        plain = plain + term;
        weighted = plus_scaled(weighted, term, double(l));
      }
      put(sums, n, m, plain);
      put(sums + 2 * n, n, m, weighted);
      sums[4 * n + m] = lags[chunk - 1];
    }
  }

  const Problem<T> &p;
  Index carried_values = 4 * p.state + chunk;
  T *tables;
  double *powers, *carried;
  T *projected, *pairs, *rows;
};

} // namespace chunks

template <class T, class Modes, class Later, class Earlier, class Store>
Status diagonal_corr(const Launch &launch, DiagonalShape shape, const Modes &modes,
                     const Later &later, const Earlier &earlier, const Store &store) {
  const chunks::Problem<T> p{shape};
  const int parts = p.count_parts(launch, p.tiles * shape.batch);
  Allocator each{nullptr};
  (void)chunks::Correlator<T>(p, each);
  if (launch.measuring(parts * each.used))
    return nullptr;

  const auto correlator = [&](Index part) {
    Allocator memory{static_cast<char *>(launch.workspace) + part * each.used};
    return chunks::Correlator<T>(p, memory);
  };
  const Index slices = max(1, parts / p.tiles), values = 5 * p.modes;
  const auto finish = [&](Index tile, Index part) {
    const chunks::Rows<T> rows = p.rows(0, tile, 0);
    double *sums = correlator(part).results;
    for (Index slice = 1; slice < slices; ++slice) {
      const double *more = correlator(part + slice).results;
      for (Index i = 0; i < rows.width * values; ++i)
        sums[i] += more[i];
    }
    for (int c = 0; c < rows.width; ++c)
      store(Run{int(shape.modes)}, 0, rows.channel + c, 0, Take<double>{sums + c * values, p.modes},
            Nothing{});
  };
  const int workers = int(min(parts, p.tiles * slices));
  parallel(launch, workers, [&](int part) {
    const Range items = share(p.tiles * slices, part, workers);
    for (Index item = items.begin; item < items.end; ++item) {
      correlator(part).run(item / slices, share(shape.batch, item % slices, slices), modes, later,
                           earlier);
      if (slices == 1)
        finish(item, part);
    }
  });
  for (Index tile = 0; slices > 1 && tile < p.tiles; ++tile)
    finish(tile, tile * slices);
  return nullptr;
}

} // namespace ssmc::cpu
