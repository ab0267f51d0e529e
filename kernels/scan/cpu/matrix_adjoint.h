// The gradients of one span of a matrix scan. With u = v - erase^T S, and G the cotangent of S',
// a step backward does
//   G += q dy^T,   dq = S' dy,   dk = G u,   dv = k^T G,   derase = -S dv,   dD = G * S,
//   G = D * G - erase dv^T.
// Once u and dv are known, no element of the state depends on another. So a small tile of it runs
// forward through the span in registers, leaves its history in L1, and meets that again on the way
// back. Sums over columns are kept as vectors until a row's last strip is done.
#pragma once

#include "scan/cpu/matrix_steps.h"

namespace ssmc::cpu::matrix {

/// With `Count` the number of lanes, lane i is the sum of vector i. The vectors are cleared.
template <class T, int Count = lanes<T>>
SSMC_INLINE Vector<T> take_sums(Vector<T> *vectors) {
  if constexpr (Count == 1) {
    const Vector<T> one = *vectors;
    *vectors = Vector<T>{};
    return one;
  } else {
    return add_pairs(take_sums<T, Count / 2>(vectors), take_sums<T, Count / 2>(vectors + Count / 2),
                     indices<lanes<T>>());
  }
}

/// Moves the sums of [span][Rows] vectors to `Rows` columns of `to`.
template <int Rows, class T>
[[gnu::noinline]] void move_sums(Vector<T> *vectors, Index steps, T *to, Index pitch) {
  T sums[span * Rows];
  for (Index at = 0; at < steps * Rows; at += lanes<T>)
    store(sums + at, take_sums<T>(vectors + at));
  for (Index t = 0; t < steps; ++t)
    __builtin_memcpy(to + t * pitch, sums + t * Rows, Rows * sizeof(T));
}

/// The gradients that are sums over columns. Each is [span][pitch].
enum RowSum { Dq, Dk, Ddecay, Derase, RowSums };

template <Decay Mode, bool Erases, class T>
struct Adjoint : Steps<Mode, Erases, T> {
  using Base = Steps<Mode, Erases, T>;
  using V = Vector<T>;
  static constexpr bool has_rates = Base::has_rates;
  static constexpr int vectors = Base::vectors, width = Base::width;
  static constexpr int tile_rows = vector_registers == 32 ? row_group : row_group / vectors;
  static constexpr int tile = tile_rows * vectors;

  Adjoint(MatrixScanShape shape, Index strips, Allocator &memory)
      : Base(shape, strips, min(shape.chunk, shape.length), memory),
        starts(memory.take<T>((ceil_div(this->capacity, span) + Erases) * this->state_size)),
        cotangent(memory.take<T>(this->state_size)),
        scratch(memory.take<T>(Erases * this->rows * width)),
        dy(memory.take<T>(strips * span * width)), dv(memory.take<T>(strips * span * width)),
        dintervals(memory.take<T>(has_rates * strips * span * width)),
        row_sums(memory.take<T>(RowSums * span * this->pitch)),
        drates(memory.take<double>(has_rates * this->state_size)),
        history(memory.take<V>((1 + has_rates) * span * tile)),
        partial(memory.take<V>(RowSums * span * tile_rows)) {}

  /// Finds the state before each span of the packed steps from the first, and with `Erases` all u.
  void replay(Index count) const {
    for (Index first = 0; first + (Erases ? 0 : span) < count; first += span) {
      T *const state = starts + (first / span + 1) * this->state_size;
      __builtin_memcpy(state, state - this->state_size, this->state_size * sizeof(T));
      for (Index strip = 0; strip < this->strips(); ++strip)
        this->template advance<false>(strip, {first, min(first + span, count)},
                                      state + strip * this->rows * width, nullptr);
    }
  }

  /// Takes `cotangent` back through one span, given its `dy`.
  void differentiate(Range steps) const {
    const Index strips = this->strips(), pitch = this->pitch;
    if constexpr (Erases)
      for (Index strip = 0; strip < strips; ++strip)
        find_dv(strip, steps);
    else
      clear(dv, strips * span * width);
    if constexpr (has_rates)
      clear(dintervals, strips * span * width);
    this->ahead->spread_over(2 * strips * this->rows / tile_rows);
    for (Index row = 0; row < this->rows; row += tile_rows) {
      for (Index strip = 0; strip < strips; ++strip) {
        this->ahead->issue();
        tile_forward(strip, row, steps);
        this->ahead->issue();
        tile_backward(strip, row, steps);
      }
      for (int which = 0; which < RowSums; ++which)
        if (which == Ddecay ? Mode == Decay::Key : which != Derase || Erases)
          move_sums<tile_rows>(partial + which * span * tile_rows, steps.size(),
                               row_sum(which) + row, pitch);
    }
    if constexpr (Mode == Decay::Head)
      move_sums<1>(partial + Ddecay * span * tile_rows, steps.size(), row_sum(Ddecay), pitch);
  }

  T *row_sum(int which) const { return row_sums + which * span * this->pitch; }

  T *starts, *cotangent, *scratch; ///< States: one for each span, G, and one strip of G.
  T *dy, *dv, *dintervals;         ///< [strip][span][width]. The last is ddecay, with rates.
  T *row_sums;
  double *drates; ///< Laid out as a state. It sums all steps, which float would do badly.
  V *history;     ///< [span][tile] of S, or with rates of D * S and then of D.
  V *partial;     ///< [RowSums][span][tile_rows]

private:
  /// With `Erases`, dv couples the rows, so a copy of the whole strip of G goes back first.
  [[gnu::noinline]] void find_dv(Index strip, Range steps) const {
    const Adjoint own = *this;
    T *__restrict const g = own.scratch;
    __builtin_memcpy(g, own.cotangent + strip * own.rows * width, own.rows * width * sizeof(T));
    V taken[vectors] = {};
    // A pass over the rows finishes step t + 1 and begins step t.
    const auto pass = [&](Index t, bool finishes) __attribute__((always_inline)) {
      const Index at = (strip * span + t - steps.begin) * width;
      V given[vectors];
      SSMC_UNROLL
      for (int w = 0; w < vectors; ++w)
        given[w] = load(own.dy + at + w * lanes<T>);
      typename Base::Sum sum;
      for (Index first = 0; first < own.rows; first += row_group) {
        SSMC_UNROLL
        for (int i = 0; i < row_group * vectors; ++i) {
          const int r = i / vectors, w = i % vectors;
          const Index key = t * own.pitch + first + r;
          T *const place = g + first * width + i * lanes<T>;
          V x = load(place);
          if (finishes)
            x = fma(own.erase[key + own.pitch], taken[w], own.given(t + 1, first + r) * x);
          x = fma(own.q[key], given[w], x);
          store(place, x);
          sum.add(r, w, own.k[key], x);
        }
      }
      SSMC_UNROLL
      for (int w = 0; w < vectors; ++w) {
        store(own.dv + at + w * lanes<T>, sum[w]);
        taken[w] = -sum[w];
      }
    };
    for (Index t = steps.end - 1; t >= steps.begin; --t) {
      if (t + 1 < steps.end && !own.resets[t + 1]) {
        pass(t, true);
        continue;
      }
      if (t + 1 < steps.end)
        finish_reset(g, {0, own.rows}, t + 1,
                     own.dv + (strip * span + t + 1 - steps.begin) * width);
      pass(t, false);
    }
  }

  /// G = D * G - erase dv^T on some rows of a strip, for a step that has a decay of zero.
  [[gnu::noinline]] void finish_reset(T *g, Range some, Index t, const T *taken) const {
    for (Index row = some.begin; row < some.end; ++row, g += width)
      for (int at = 0; at < width; at += lanes<T>) {
        V x = this->given(t, row) == 0 ? V{} : this->given(t, row) * load(g + at);
        if (Erases && !this->ignores(t, row))
          x = fma(this->erase[t * this->pitch + row], -load(taken + at), x);
        store(g + at, x);
      }
  }

  template <int Count>
  static SSMC_INLINE void store_all(T *to, const V (&x)[Count]) {
    SSMC_UNROLL
    for (int i = 0; i < Count; ++i)
      store(to + i * lanes<T>, x[i]);
  }

  template <int Count>
  static SSMC_INLINE void load_all(V (&x)[Count], const T *from) {
    SSMC_UNROLL
    for (int i = 0; i < Count; ++i)
      x[i] = load_once(from + i * lanes<T>);
  }

  /// Adds x b to one step's partial sums, where x is a tile and b has one of its rows' shape.
  SSMC_INLINE void add_rows(RowSum which, Index step, const V *x, const V *b, int b_row = 0) const {
    V *const sums = partial + (which * span + step) * tile_rows;
    SSMC_UNROLL
    for (int r = 0; r < tile_rows; ++r) {
      V sum = sums[r];
      SSMC_UNROLL
      for (int w = 0; w < vectors; ++w)
        sum = fma(x[r * vectors + w], b[r * b_row + w], sum);
      sums[r] = sum;
    }
  }

  /// Writes the history, and adds to dq and derase.
  [[gnu::noinline]] void tile_forward(Index strip, Index row, Range steps) const {
    const Adjoint own = *this;
    V s[tile], u[vectors], given[vectors];
    load_all(s,
             own.starts + steps.begin / span * own.state_size + (strip * own.rows + row) * width);
    for (Index t = steps.begin, step = 0; t < steps.end; ++t, ++step) {
      V *const past = own.history + step * tile;
      SSMC_UNROLL
      for (int i = 0; i < !has_rates * tile; ++i)
        past[i] = s[i];
      if constexpr (Erases) {
        SSMC_UNROLL
        for (int w = 0; w < vectors; ++w)
          given[w] = -load(own.dv + (strip * span + step) * width + w * lanes<T>);
        own.add_rows(Derase, step, s, given);
      }
      if (!has_rates && own.resets[t]) [[unlikely]] {
        SSMC_UNROLL
        for (int i = 0; i < tile; ++i)
          s[i] = own.given(t, row + i / vectors) == 0 ? V{} : s[i];
      }
      load_all(u, own.v + (strip * own.capacity + t) * width);
      const V interval = own.interval(strip, t);
      SSMC_UNROLL
      for (int i = 0; i < tile; ++i) {
        const V d = own.factor(strip, t, row + i / vectors, interval),
                kept = Base::decayed(d, s[i]);
        s[i] = fma(own.k[t * own.pitch + row + i / vectors], u[i % vectors], kept);
        if constexpr (has_rates) {
          past[i] = kept;
          past[span * tile + i] = d;
        }
      }
      load_all(given, own.dy + (strip * span + step) * width);
      own.add_rows(Dq, step, s, given);
    }
  }

  /// Takes a tile of `cotangent` back, and adds to the other gradients.
  [[gnu::noinline]] void tile_backward(Index strip, Index row, Range steps) const {
    const Adjoint own = *this;
    const Index place = (strip * own.rows + row) * width;
    V g[tile], rate_sums[tile] = {}, u[vectors], given[vectors], taken[vectors];
    load_all(g, own.cotangent + place);
    for (Index t = steps.end - 1, step = steps.size() - 1; step >= 0; --t, --step) {
      const Index key = t * own.pitch + row, at = (strip * span + step) * width;
      const V *const past = own.history + step * tile;
      load_all(given, own.dy + at);
      load_all(taken, own.dv + at);
      SSMC_UNROLL
      for (int i = 0; i < tile; ++i) {
        g[i] = fma(own.q[key + i / vectors], given[i % vectors], g[i]);
        if constexpr (!Erases)
          taken[i % vectors] = fma(own.k[key + i / vectors], g[i], taken[i % vectors]);
      }
      if constexpr (!Erases)
        store_all(own.dv + at, taken);
      load_all(u, own.v + (strip * own.capacity + t) * width);
      own.add_rows(Dk, step, g, u);

      if constexpr (has_rates) {
        const V interval = load(own.decay + (strip * own.capacity + t) * width);
        V sum = load(own.dintervals + at);
        SSMC_UNROLL
        for (int i = 0; i < tile; ++i) {
          const V dlog = g[i] * past[i];
          sum = fma(dlog, load(own.rates + place + i * lanes<T>), sum);
          rate_sums[i] = fma(dlog, interval, rate_sums[i]);
        }
        store(own.dintervals + at, sum);
      } else if constexpr (Mode == Decay::Key) {
        own.add_rows(Ddecay, step, g, past, vectors);
      } else {
        V sums[2] = {g[0] * past[0], g[1] * past[1]};
        SSMC_UNROLL
        for (int i = 2; i < tile; ++i)
          sums[i % 2] = fma(g[i], past[i], sums[i % 2]);
        own.partial[Ddecay * span * tile_rows + step] += sums[0] + sums[1];
      }

      if (!has_rates && own.resets[t]) [[unlikely]] {
        store_all(own.cotangent + place, g);
        finish_reset(own.cotangent + place, {row, row + tile_rows}, t, own.dv + at);
        load_all(g, own.cotangent + place);
        continue;
      }
      SSMC_UNROLL
      for (int i = 0; i < tile; ++i) {
        g[i] = Base::decayed(
            has_rates ? past[span * tile + i] : broadcast(own.given(t, row + i / vectors)), g[i]);
        if constexpr (Erases)
          g[i] = fma(own.erase[key + i / vectors], -taken[i % vectors], g[i]);
      }
    }
    store_all(own.cotangent + place, g);
    if constexpr (has_rates) {
      T added[tile * lanes<T>];
      store_all(added, rate_sums);
      SSMC_EACH (v, FixedRun<tile * lanes<T>>{})
        own.drates[place + v] += added[v];
    }
  }
};

} // namespace ssmc::cpu::matrix
