// y[b, h, t] = skip[h] u[b, h, t] + sum over s <= t of u[b, h, s] Re sum_n v[h, n] z[h, n]^(t - s),
// with z = exp(x), or the same with time reversed. For each chunk (chunks.h),
//   y = u Near + state Out,   state <- z^32 state + u In,
// where Near is the Toeplitz matrix of the first 32 taps, In holds z^(31 - j) and Out v z^(j + 1).
//
// Layout:    each channel of a tile has its three tables and its state. y replaces u in the rows.
// Ownership: a thread has a contiguous range of (tile, batch), and builds the tables once a tile.
// Cost:      only the stages' bytes reach memory; 32 + 4 * modes multiply-adds for each element.
#pragma once

#include "modal/cpu/chunks.h"

namespace ssmc::cpu {

/// The tables and state that last between calls, when in_tiles passes a sequence in pieces. All but
/// the last piece are multiples of 32 steps. `length` is the sequence's, or zero if it comes whole.
struct Carry {
  char *memory = nullptr;
  size_t *measure = nullptr; ///< While the launch measures, gets the bytes of `memory`.
  Index length = 0;
  bool has_tables = false, has_state = false;
};

namespace chunks {

template <class T>
class Filter {
public:
  /// Buffers that must last between calls are taken from `kept`, and the rest from `memory`.
  Filter(const Problem<T> &p, Allocator &kept, Allocator &memory, bool reverse)
      : p(p), reverse(reverse), tables(kept.take<T>(channels * table_values)),
        carried(kept.take<double>(channels * 2 * p.state)), given(memory.take<double>(5 * p.modes)),
        table(memory.take<double>((chunk + 1) * p.state)),
        states(memory.take<T>(segment_chunks * p.state)), sums(memory.take<T>(segment)),
        rows(memory.take<T>(Rows<T>::values)) {}

  template <class Modes>
  void load_tile(const Modes &modes, const Rows<T> &tile) {
    clear(rows, Rows<T>::values);
    for (int c = 0; c < tile.width; ++c) {
      clear(given, 5 * p.modes);
      modes(Run{int(p.shape.modes)}, 0, tile.channel + c, 0, Nothing{},
            Give<double>{given, p.modes});
      build_tables(c);
    }
  }

  template <class Signal, class Store>
  void run(Index batch, Index tile, const Signal &signal, const Store &store, bool resume) {
    for (int c = 0; !resume && c < channels; ++c)
      clear(carried + c * 2 * p.state, p.state);
    for (Index i = 0; i < p.segments; ++i) {
      const Rows<T> window = p.rows(batch, tile, reverse ? p.segments - 1 - i : i);
      window.template move<true>(signal, rows);
      for (int c = 0; c < window.width; ++c)
        advance(c, int(ceil_div(window.length, chunk)));
      window.template move<false>(store, rows);
    }
  }

private:
  static constexpr int channels = Rows<T>::channels;

  T *in(int c) const { return tables + c * table_values; }
  T *out(int c) const { return in(c) + chunk * p.state; }
  T *near(int c) const { return out(c) + chunk * p.state; }

  [[gnu::noinline]] void build_tables(int c) {
    const Index n = p.modes;
    const double *v = given;
    // A mode with v = 0 adds nothing. Stop it from growing, or it could give 0 * infinity.
    for (Index i = 0; i < n; ++i)
      if (v[i] == 0 && v[n + i] == 0 && given[2 * n + i] > 0)
        given[2 * n + i] = 0;
    p.tabulate(given + 2 * n, table);
    __builtin_memcpy(carried + (c * 2 + 1) * p.state, table + chunk * p.state,
                     p.state * sizeof(double));

    T taps[2 * chunk] = {}; // Tap l is at chunk + l, or in reverse at chunk - l.
    for (int j = 0; j < chunk; ++j) {
      const int step = reverse ? chunk - 1 - j : j;
      const double *now = table + j * p.state, *next = now + p.state;
      T *weights = in(c) + (chunk - 1 - step) * p.state;
      SSMC_EACH (i, Run{int(p.state)})
        weights[i] = flushed<T>(now[i]);
      SSMC_EACH (i, Run{int(n)}) {
        states[step * p.state + i] = flushed<T>(fma(v[i], next[i], -v[n + i] * next[n + i]));
        states[step * p.state + n + i] = flushed<T>(fma(-v[i], next[n + i], -v[n + i] * next[i]));
      }
      Vector<double> tap{};
      for (Index i = 0; i < n; i += lanes<double>)
        tap += fma(load(v + i), load(now + i), -load(v + n + i) * load(now + n + i));
      double total = j == 0 ? given[4 * n] : 0;
      for (int lane = 0; lane < lanes<double>; ++lane)
        total += tap[lane];
      taps[reverse ? chunk - j : chunk + j] = flushed<T>(total);
    }
    transpose_padded<T>(states, p.state, out(c), chunk, chunk, p.state);
    for (int j = 0; j < chunk; ++j)
      __builtin_memcpy(near(c) + j * chunk, taps + chunk - j, chunk * sizeof(T));
  }

  [[gnu::noinline]] void advance(int c, int count) {
    T *row = rows + c * Rows<T>::pitch;
    const Index n = p.modes;
    multiply_small(row, chunk, 1, in(c), p.state, states, p.state, {count, p.state, chunk}, false);
    double *state = carried + c * 2 * p.state;
    const double *leap = state + p.state;
    for (int i = 0; i < count; ++i) {
      T *own = states + (reverse ? count - 1 - i : i) * p.state;
      SSMC_EACH (m, Run{int(n)}) {
        const Complex<double> before{flushed<double>(state[m]), flushed<double>(state[n + m])};
        const Complex<double> after = before * Complex<double>{leap[m], leap[n + m]};
        state[m] = after.re + own[m];
        state[n + m] = after.im + own[n + m];
        own[m] = flushed<T>(before.re);
        own[n + m] = flushed<T>(before.im);
      }
    }
    multiply_small(row, chunk, 1, near(c), chunk, sums, chunk, {count, chunk, chunk}, false);
    multiply_small(states, p.state, 1, out(c), chunk, sums, chunk, {count, chunk, p.state}, true);
    __builtin_memcpy(row, sums, count * chunk * sizeof(T));
  }

  const Problem<T> &p;
  bool reverse;
  Index table_values = (2 * p.state + chunk) * chunk;
  T *tables;
  double *carried; ///< For each channel, its state and z^32.
  double *given, *table;
  T *states, *sums, *rows;
};

} // namespace chunks

template <class T, bool Reverse, class Modes, class Signal, class Store>
Status diagonal_conv(const Launch &launch, DiagonalShape shape, const Modes &modes,
                     const Signal &signal, const Store &store, const Carry &carry = {}) {
  const chunks::Problem<T> p{shape, max(shape.length, carry.length)};
  const int parts = p.count_parts(launch, p.tiles * shape.batch);
  Allocator each{nullptr}, each_kept{nullptr};
  (void)chunks::Filter<T>(p, carry.length ? each_kept : each, each, Reverse);
  if (carry.measure)
    *carry.measure = p.tiles * each_kept.used;
  if (launch.measuring(parts * each.used))
    return nullptr;
  parallel(launch, parts, [&](int part) {
    const Range items = share(p.tiles * shape.batch, part, parts);
    for (Index item = items.begin; item < items.end; ++item) {
      const Index tile = item / shape.batch, batch = item % shape.batch;
      Allocator memory{static_cast<char *>(launch.workspace) + part * each.used};
      Allocator kept{carry.memory + tile * each_kept.used};
      chunks::Filter<T> filter(p, carry.length ? kept : memory, memory, Reverse);
      if (!carry.has_tables && (item == items.begin || batch == 0))
        filter.load_tile(modes, p.rows(0, tile, 0));
      filter.run(batch, tile, signal, store, carry.has_state);
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
