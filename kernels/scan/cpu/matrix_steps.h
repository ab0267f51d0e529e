// What matrix_scan and matrix_scan_backward share on the CPU: the division of work, the packed
// operands of a few steps, and the recurrence over them. common/matrix_scan.h has the formula.
//
// The columns of a state never meet, so vectors run along them and threads may divide them. A strip
// is one or two vectors of neighbouring columns. Whatever has columns is packed strip by strip, so
// that the work on one strip stays in L1. Rows and columns are padded with zeros.
#pragma once

#include "common/matrix_scan.h"
#include "support/cpu/prefetch.h"

namespace ssmc::cpu::matrix {

/// The steps that are packed, or differentiated, at once.
constexpr int span = 16;
/// The rows of a state are padded to a multiple of this.
constexpr int row_group = 4;

/// While this lives, the thread treats subnormal numbers as zero. A state that decays passes
/// through them, and on many x86 processors each product with one takes over a hundred cycles.
class FlushSubnormals {
#ifdef __x86_64__
public:
  FlushSubnormals() { __builtin_ia32_ldmxcsr(before | results | operands); }
  FlushSubnormals(const FlushSubnormals &) = delete;
  FlushSubnormals &operator=(const FlushSubnormals &) = delete;
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(before); }

private:
  static constexpr unsigned results = 0x8000, operands = 0x40;
  unsigned before = __builtin_ia32_stmxcsr();
#endif
};

/// 2^x. In float, it is zero below 2^-126.5 and infinite above 2^127.5.
SSMC_INLINE Vector<float> power_of_two(Vector<float> x) {
  constexpr float biased = rounder + 127;
  x = x < -127.0F ? broadcast(-127.0F) : x;
  x = x > 128.0F ? broadcast(128.0F) : x;
  const Vector<float> shifted = x + biased, r = x - (shifted - biased);
  const auto scale = __builtin_bit_cast(Vector<uint32_t>, shifted) << 23;
  return fma(r, exp2_slope(r), 1.0F) * __builtin_bit_cast(Vector<float>, scale);
}

[[gnu::noinline]] inline Vector<double> power_of_two(Vector<double> x) {
  double each[lanes<double>];
  store(each, x);
  SSMC_EACH (v, FixedRun<lanes<double>>{})
    each[v] = exp2(each[v]);
  return load(each);
}

/// A matrix whose element (r, c) is at data[r * row + c / Width * strip + c % Width].
template <class T>
struct Strips {
  T *data;
  Index row, strip;
};

/// Converts a matrix. With `Pads`, it fills the rest of the last strip with zeros.
template <int Width, bool Pads, class From, class To>
[[gnu::noinline]] void convert(Strips<const From> from, Strips<To> to, Index rows, Index columns) {
  const Run rest{int(columns % Width)};
  for (Index r = 0; r < rows; ++r) {
    Reader<From> source{from.data + r * from.row, 1};
    Writer<To> target{to.data + r * to.row, 1};
    for (Index c = Width; c <= columns; c += Width) {
      SSMC_EACH (v, FixedRun<Width>{})
        target.set(v, source[v]);
      source.data += from.strip;
      target.data += to.strip;
    }
    if (Pads && rest.count > 0)
      clear(target.data, Width);
    SSMC_EACH (v, rest)
      target.set(v, source[v]);
  }
}

/// The rows that are needed next. They lie too far apart for the processor to foresee them.
struct Lookahead {
  PrefetchQueue queue;
  int each; ///< The lines for each call of `issue`.

  template <class X>
  [[gnu::noinline]] void push(const X *first, Index step, Index rows, Index columns) {
    for (Index at = 0; at < columns; at += line_bytes / sizeof(X))
      queue.push_lines(first + at, step * sizeof(X), rows);
  }

  void spread_over(Index calls) { each = int(ceil_div(queue.end, calls)); }

  SSMC_INLINE void issue() {
    const int stop = int(min(queue.next + each, queue.end));
    for (int at = queue.next; at < stop; ++at)
      prefetch_to_l2(__builtin_bit_cast(const void *, queue.lines[at]));
    queue.next = stop;
  }
};

/// Some columns of one head.
struct Item {
  Index batch, head;
  Index split; ///< Which of the head's items this is.
  Range columns;
};

/// How the heads and their columns are divided among threads.
struct Division {
  Division(Launch launch, int threads, MatrixScanShape shape, Index width)
      : shape(shape), width(width), heads(shape.batch * shape.heads) {
    const Index all = ceil_div(shape.values, width);
    launch.threads = threads;
    parts = count_parts(launch, heads * shape.length * shape.keys * all * width / 4, heads * all);
    // With one split, a worker has the most strips that it can have.
    splits = launch.covers_smaller ? 1 : min(all, ceil_div(parts, heads));
    strips = ceil_div(all, splits);
  }

  /// Calls work(worker, item) for each item. Each part has a `Worker`, with `bytes` of `memory`.
  template <class Worker, class Work>
  SSMC_INLINE void each_item(const Launch &launch, char *memory, const Work &work) const {
    const Index bytes = bytes_of<Worker>();
    parallel(launch, parts, [&](int part) {
      [[maybe_unused]] const FlushSubnormals flush;
      Allocator own{memory + part * bytes};
      clear(own.start, bytes);
      Worker worker(shape, strips, own);
      const Range items = share(heads * splits, part, parts);
      for (Index at = items.begin; at < items.end; ++at) {
        const Index head = at / splits, split = at % splits;
        work(worker, Item{head / shape.heads, head % shape.heads, split,
                          share(shape.values, split, splits, width)});
      }
    });
  }

  template <class Worker>
  Index bytes_of() const {
    Allocator counter{nullptr};
    (void)Worker(shape, strips, counter);
    return counter.used;
  }

  MatrixScanShape shape;
  Index width, heads;
  Index splits, strips; ///< The items of a head, and the most strips that one has.
  int parts;
};

template <class X, class D, class E>
struct Operands {
  Sequence<const X> q, k, v;
  Sequence<const D> decay;
  Sequence<const E> extra;
};

/// The operands of up to `capacity` steps of one item.
template <Decay Mode, bool Erases, class T>
struct Steps {
  static constexpr bool has_rates = Mode == Decay::Rates;
  /// Two vectors share each broadcast. With rates, the exponentials need the registers more.
  static constexpr int vectors = has_rates ? 1 : 2, width = vectors * lanes<T>;
  using V = Vector<T>;

  Steps(MatrixScanShape shape, Index most_strips, Index capacity, Allocator &memory)
      : keys(shape.keys), rows(round_up(keys, row_group)), pitch(round_up(rows, lanes<T>)),
        capacity(capacity), state_size(most_strips * rows * width),
        q(memory.take<T>(capacity * pitch)), k(memory.take<T>(capacity * pitch)),
        erase(memory.take<T>(Erases * (capacity + 1) * pitch)),
        v(memory.take<T>(most_strips * capacity * width)),
        decay(memory.take<T>(capacity * (has_rates            ? most_strips * width
                                         : Mode == Decay::Key ? pitch
                                                              : 1))),
        rates(memory.take<T>(has_rates * state_size)), resets(memory.take<bool>(capacity)),
        ahead(reinterpret_cast<Lookahead *>(memory.take<char>(sizeof(Lookahead)))) {}

  Index strips() const { return ceil_div(item.columns.size(), width); }

  /// Copies `count` rows of the item's columns, from row `first`, to strips of `height` rows.
  template <class X>
  void pack_columns(Sequence<const X> x, Index first, Index count, T *to, Index height) const {
    convert<width, true, X, T>({at(x, first) + item.columns.begin, x.step, width},
                               {to, width, height * width}, count, item.columns.size());
  }

  template <class Y, class X>
  void unpack_columns(const Y *from, Index height, Sequence<X> x, Index first, Index count) const {
    convert<width, false, Y, X>({from, width, height * width},
                                {at(x, first) + item.columns.begin, x.step, width}, count,
                                item.columns.size());
  }

  template <class X>
  void unpack_keys(const T *from, Sequence<X> x, Index first, Index count, Index features) const {
    convert<lanes<T>, false, T, X>({from, pitch, lanes<T>}, {at(x, first), x.step, lanes<T>}, count,
                                   features);
  }

  void pack_state(Sequence<const T> x, Index first, T *state) const {
    pack_columns(x, first, keys, state, rows);
    for (Index strip = 0; strip < strips(); ++strip)
      clear(state + (strip * rows + keys) * width, (rows - keys) * width);
  }

  template <class X, class D, class E>
  void begin(Item next, const Operands<X, D, E> &operands) {
    item = next;
    if constexpr (has_rates) {
      pack_columns(operands.extra, 0, keys, rates, rows);
      // A padding of zeros would make NaN of an infinite decay.
      for (Index row = keys; row < rows; ++row)
        pack_columns(operands.extra, keys - 1, 1, rates + row * width, rows);
    }
  }

  template <class X, class D, class E>
  void pack(const Operands<X, D, E> &operands, Index first, Index count) {
    const auto pack_keys = [&]<class Y>(Sequence<const Y> x, T *to) {
      convert<lanes<T>, false, Y, T>({at(x, first), x.step, lanes<T>}, {to, pitch, lanes<T>}, count,
                                     keys);
    };
    pack_keys(operands.q, q);
    pack_keys(operands.k, k);
    pack_columns(operands.v, first, count, v, capacity);
    if constexpr (Erases)
      pack_keys(operands.extra, erase);
    if constexpr (has_rates) {
      pack_columns(operands.decay, first, count, decay, capacity);
    } else if constexpr (Mode == Decay::Key) {
      pack_keys(operands.decay, decay);
      for (Index t = 0; t < count; ++t) {
        int zeros = 0;
        SSMC_EACH (row, Run{int(keys)})
          zeros += decay[t * pitch + row] == 0;
        resets[t] = zeros > 0;
      }
    } else {
      for (Index t = 0; t < count; ++t) {
        decay[t] = *at(operands.decay, first + t);
        resets[t] = decay[t] == 0;
      }
    }
  }

  template <class X>
  void expect_keys(Sequence<X> x, Range steps) const {
    ahead->push<X>(at(x, steps.begin), x.step, steps.size(), keys);
  }

  template <class X>
  void expect_columns(Sequence<X> x, Range steps) const {
    ahead->push<X>(at(x, steps.begin) + item.columns.begin, x.step, steps.size(),
                   item.columns.size());
  }

  /// Starts the lookahead afresh, with the operands of these steps.
  template <class X, class D, class E>
  void expect(const Operands<X, D, E> &operands, Range steps) const {
    ahead->queue.reset();
    expect_keys(operands.q, steps);
    expect_keys(operands.k, steps);
    expect_columns(operands.v, steps);
    if constexpr (Erases)
      expect_keys(operands.extra, steps);
    if constexpr (has_rates)
      expect_columns(operands.decay, steps);
    else if constexpr (Mode == Decay::Key)
      expect_keys(operands.decay, steps);
  }

  /// The decay of a row, without rates.
  SSMC_INLINE T given(Index t, Index row) const {
    return decay[Mode == Decay::Key ? t * pitch + row : t];
  }

  /// With rates, what multiplies them to give the binary logarithm of D.
  SSMC_INLINE V interval(Index strip, Index t) const {
    return has_rates ? load(decay + (strip * capacity + t) * width) * T(1.4426950408889634) : V{};
  }

  SSMC_INLINE V factor(Index strip, Index t, Index row, V interval) const {
    if constexpr (has_rates)
      return power_of_two(interval * load(rates + (strip * rows + row) * width));
    else
      return broadcast(given(t, row));
  }

  /// d x. An exponential that vanishes also hides an x that is not finite, as `resets` do.
  static SSMC_INLINE V decayed(V d, V x) {
    if constexpr (has_rates)
      return d == 0 ? V{} : d * x;
    else
      return d * x;
  }

  /// Whether a step reads nothing of a row, not even to erase it.
  SSMC_INLINE bool ignores(Index t, Index row) const {
    return given(t, row) == 0 && (!Erases || erase[t * pitch + row] == 0);
  }

  /// A sum over the rows of a strip. Even and odd rows have their own, to hide the latency.
  struct Sum {
    V parts[2][vectors] = {};
    SSMC_INLINE void add(int row, int w, T a, V b) {
      parts[row % 2][w] = fma(a, b, parts[row % 2][w]);
    }
    SSMC_INLINE V operator[](int w) const { return parts[0][w] + parts[1][w]; }
  };

  /// Sets `u` to v - erase^T S, and then clears the rows of the strip that have a decay of zero.
  [[gnu::noinline]] void erase_and_forget(T *state, Index t, T *u) const {
    Sum erased;
    for (Index row = 0; row < rows; ++row, state += width) {
      SSMC_UNROLL
      for (int w = 0; w < Erases * vectors; ++w)
        if (!resets[t] || !ignores(t, row))
          erased.add(0, w, erase[t * pitch + row], load(state + w * lanes<T>));
      if (resets[t] && given(t, row) == 0)
        clear(state, width);
    }
    for (int w = 0; w < Erases * vectors; ++w)
      store(u + w * lanes<T>, load(u + w * lanes<T>) - erased[w]);
  }

  /// Takes one strip of a state through some steps, and with `Reads` writes y for each. With
  /// `Erases`, it replaces v by v - erase^T S.
  template <bool Reads>
  [[gnu::noinline]] void advance(Index strip, Range steps, T *__restrict state,
                                 T *__restrict y) const {
    const Steps own = *this; // Stores cannot change a copy, so it stays in registers.
    Sum erased;
    for (Index t = steps.begin; t < steps.end; ++t) {
      T *const values = own.v + (strip * own.capacity + t) * width;
      // Usually the step before has found erase^T S on its way.
      if (!has_rates && (own.resets[t] || (Erases && t == steps.begin))) [[unlikely]] {
        erase_and_forget(state, t, values);
        erased = {};
      }
      if constexpr (Reads)
        own.ahead->issue();
      V u[vectors];
      SSMC_UNROLL
      for (int w = 0; w < vectors; ++w) {
        u[w] = load(values + w * lanes<T>);
        if constexpr (Erases)
          store(values + w * lanes<T>, u[w] -= erased[w]);
      }
      const V interval = own.interval(strip, t);
      Sum read;
      erased = {};
      for (Index first = 0; first < own.rows; first += row_group) {
        SSMC_UNROLL
        for (int r = 0; r < row_group; ++r) {
          const Index row = first + r, key = t * own.pitch + row;
          const V d = own.factor(strip, t, row, interval);
          SSMC_UNROLL
          for (int w = 0; w < vectors; ++w) {
            T *const place = state + row * width + w * lanes<T>;
            const V s = fma(own.k[key], u[w], decayed(d, load(place)));
            store(place, s);
            if constexpr (Reads)
              read.add(r, w, own.q[key], s);
            if constexpr (Erases) // This is for the next step, and unused after the last.
              erased.add(r, w, own.erase[key + own.pitch], s);
          }
        }
      }
      SSMC_UNROLL
      for (int w = 0; w < Reads * vectors; ++w)
        store(y + t * width + w * lanes<T>, read[w]);
    }
  }

  template <class X>
  X *at(Sequence<X> x, Index step) const {
    return address(x, item.batch, item.head, step);
  }

  Index keys, rows, pitch, capacity, state_size;
  T *q, *k, *erase; ///< [step][pitch], as is a decay for each key.
  T *v, *decay;     ///< [strip][step][width]
  T *rates;         ///< [strip][row][width], as is a state.
  bool *resets;     ///< Whether a step has a decay of zero.
  Lookahead *ahead;
  Item item{};
};

} // namespace ssmc::cpu::matrix
