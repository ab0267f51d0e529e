// What the recurrent kernels of the matrix scan share: who owns which part of a state, how operands
// reach shared memory, and one step. common/matrix_scan.h has the formula.
//
// Layout     Shared memory has a tile: a few steps of each operand, widened. The next tile waits in
//            registers meanwhile. A tile is padded with steps that change nothing.
// Ownership  The columns of a state are independent, so a block has a group of them, with all their
//            keys. A thread has a patch of 8 or 16 elements in registers. Neighbouring lanes have
//            neighbouring keys, so a sum over the keys stays within a warp.
#pragma once

#include "common/matrix_scan.h"
#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

#include <float.h>

namespace ssmc::cuda::matrix {

constexpr int threads = 128, warps = threads / warp_size;

template <class T>
SSMC_ANYWHERE Sequence<const T> read_only(Sequence<T> x) {
  return {x.data, x.batch, x.head, x.step};
}

/// Sums each x[i] over the lanes that differ only in the bits from `Low` up to, but without,
/// `High`, and stores it to to[i]. Two lanes swap halves of their values, so each round has half
/// the work.
template <int Low, int High, class T, int N>
SSMC_INLINE void store_lane_sums(T *to, const T (&x)[N], bool stores = true) {
  const bool upper = (thread_index() & Low) != 0;
  if constexpr (Low >= High) {
    if (stores)
      store_vector(to, x);
  } else if constexpr (N == 1) {
    const T sum[1] = {x[0] + shuffle_xor(x[0], Low)};
    store_lane_sums<2 * Low, High>(to, sum, stores && !upper);
  } else {
    T half[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
      half[i] = (upper ? x[N / 2 + i] : x[i]) + shuffle_xor(upper ? x[i] : x[N / 2 + i], Low);
    store_lane_sums<2 * Low, High>(to + (upper ? N / 2 : 0), half, stores);
  }
}

/// Stores the first `left` values of `x`, rounded to the type of `to`.
template <class Out, class T, int N>
SSMC_INLINE void write_run(Out *to, const T (&x)[N], Index left) {
  if (left <= 0)
    return;
  auto writer = write(clipped<N>(left), to);
#pragma unroll
  for (int i = 0; i < N; ++i)
    writer.set(i, x[i]);
  writer.finish();
}

/// One operand's or result's part of a tile. The block moves it in runs of up to four features.
template <class T, int Steps, int Width>
struct alignas(16) Lines {
  static constexpr int run = least(Width, 4), across = Width / run, runs = Steps * across;
  static constexpr int each = int(ceil_div(runs, threads));
  T at[Steps][Width];

  /// Calls visit(number, step, feature) for each of this thread's runs.
  template <class Visit>
  static SSMC_INLINE void for_runs(Visit visit) {
    const unsigned thread = not_hoisted(thread_index());
#pragma unroll
    for (int i = 0; i < each; ++i)
      if (const unsigned place = i * threads + thread; runs % threads == 0 || place < runs)
        visit(i, int(place / across), int(place % across * run));
  }

  /// These lines on their way from global memory.
  template <class In>
  struct Fetched {
    Packed<In, run> pieces[each];

    SSMC_INLINE void fetch(const In *from, Index stride, int steps, int features) {
      for_runs([&](int i, int step, int feature) {
        pieces[i] = {};
        if (step < steps && feature < features)
          pieces[i] = read(clipped<run>(features - feature), from + step * stride + feature);
      });
    }

    SSMC_INLINE void put(Lines &to, int steps, T padding = 0) const {
      for_runs([&](int i, int step, int feature) {
        T x[run];
#pragma unroll
        for (int j = 0; j < run; ++j)
          x[j] = step < steps ? T(pieces[i][j]) : padding;
        store_vector(&to.at[step][feature], x);
      });
    }
  };

  template <class Out>
  SSMC_INLINE void flush(Out *to, Index stride, int steps, int features) const {
    for_runs([&](int, int step, int feature) {
      T x[run];
      load_vector(x, &at[step][feature]);
      write_run(to + step * stride + feature, x, step < steps ? features - feature : 0);
    });
  }
};

/// A block's columns, and its steps from `first` up to `end`.
struct Place {
  Index row, batch, head, group, segment, first_chunk, first, end;
  Index column;
  int columns;
};

/// How blocks divide the chunks from `first_chunk` up to `end_chunk`. The last segments may be
/// empty.
struct Division {
  MatrixScanShape shape;
  Divisor groups, segments, heads;
  Index first_chunk, end_chunk, chunks_each;

  Division(MatrixScanShape shape, Index groups, Index segments, Index first_chunk, Index end_chunk)
      : shape(shape), groups(groups), segments(segments), heads(shape.heads),
        first_chunk(first_chunk), end_chunk(end_chunk),
        chunks_each(ceil_div(end_chunk - first_chunk, segments)) {}

  Index blocks() const { return shape.batch * shape.heads * segments.value * groups.value; }

  SSMC_INLINE Place place(Index block, int width) const {
    const auto [rest, group] = groups.divide(block);
    const auto [row, segment] = segments.divide(rest);
    const auto [batch, head] = heads.divide(row);
    const Index chunk = first_chunk + segment * chunks_each, column = group * width;
    return {row,
            batch,
            head,
            group,
            segment,
            chunk,
            chunk * shape.chunk,
            least(least(chunk + chunks_each, end_chunk) * shape.chunk, shape.length),
            column,
            int(least<Index>(shape.values - column, width))};
  }
};

template <Decay Mode, bool Erases, int Keys, class X, class T, class D>
struct Recurrence {
  using Feature = X;
  using Real = T;
  using GivenDecay = D;
  static constexpr Decay mode = Mode;
  static constexpr bool erases = Erases, has_rates = Mode == Decay::Rates;
  static constexpr int keys = Keys, words = sizeof(T) / 4;
  /// The sides of a patch. Small states have small patches, which gives them more threads.
  static constexpr int rows = most(4, Keys / warp_size);
  static constexpr int columns = most(1, (Keys <= 32 || words == 2 ? 8 : 16) / rows);
  /// The lanes that share a column, and the columns of a block.
  static constexpr int team = Keys / rows, width = threads / team * columns;
  static constexpr int decays = Mode == Decay::Head ? 1 : has_rates ? width : Keys;
  /// The steps of a tile, for the kernels that keep one state at a time.
  static constexpr int long_tile = clamp(1024 / Keys / words, 1, 16);
  /// Rates in float32 are scaled so that a decay takes one instruction.
  static constexpr T rate_scale = words == 1 ? T(1.4426950408889634) : 1;

  static SSMC_INLINE int first_key() { return int(unsigned(thread_index()) % team * rows); }
  static SSMC_INLINE int first_column() { return int(unsigned(thread_index()) / team * columns); }

  /// Calls visit(row, column) for each element of a patch.
  template <class Visit>
  static SSMC_INLINE void for_patch(Visit visit) {
#pragma unroll
    for (int i = 0; i < rows * columns; ++i)
      visit(i / columns, i % columns);
  }

  struct Patch {
    T at[rows][columns];

    /// Reads from the state whose first row is `top`. Elements outside the state are zero.
    SSMC_INLINE void load(Sequence<const T> from, const Place &place, Index keys, Index top = 0) {
      const int key = not_hoisted(first_key()), left = place.columns - first_column();
      const T *corner =
          address(from, place.batch, place.head, top + key) + place.column + first_column();
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        Packed<T, columns> line{};
        if (key + r < keys && left > 0)
          line = read(clipped<columns>(left), corner + r * from.step);
#pragma unroll
        for (int c = 0; c < columns; ++c)
          at[r][c] = line[c];
      }
    }

    SSMC_INLINE void store(Sequence<T> to, const Place &place, Index keys, Index top = 0) const {
      const int key = not_hoisted(first_key()), left = place.columns - first_column();
      T *corner = address(to, place.batch, place.head, top + key) + place.column + first_column();
#pragma unroll
      for (int r = 0; r < rows; ++r)
        write_run(corner + r * to.step, at[r], key + r < keys ? left : 0);
    }

    /// A slot of the workspace holds the patches of a block, in the order of its threads.
    static constexpr int slot_size = threads * rows * columns;

    SSMC_INLINE void save(T *slots, Index slot) const {
#pragma unroll
      for (int r = 0; r < rows; ++r)
        store_vector(slots + slot * slot_size + (r * threads + thread_index()) * columns, at[r]);
    }

    SSMC_INLINE void restore(const T *slots, Index slot) {
#pragma unroll
      for (int r = 0; r < rows; ++r)
        load_vector(at[r], slots + slot * slot_size + (r * threads + thread_index()) * columns);
    }
  };

  /// The operands that change the state. Only one of `erase` and `rates` is ever read.
  struct Operands {
    Sequence<const X> k, v, erase;
    Sequence<const D> decay;
    Sequence<const T> rates;

    template <class E>
    Operands(Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
             Sequence<const E> extra)
        : k(k), v(v), erase{}, decay(decay), rates{} {
      if constexpr (has_rates)
        rates = extra;
      else
        erase = extra;
    }

    /// The rates are kept finite, since the padding of a tile multiplies them by zero. The keys
    /// that pad a state repeat the last key's, so that their decays overflow only if a real one
    /// does.
    SSMC_INLINE Patch scaled_rates(const Place &place, Index keys) const {
      Patch patch{};
      if constexpr (has_rates)
        for_patch([&](int r, int c) {
          const T *line = address(rates, 0, place.head, least<Index>(first_key() + r, keys - 1));
          const int column = first_column() + c;
          const T rate = column < place.columns ? line[place.column + column] * rate_scale : 0;
          patch.at[r][c] = minimum(maximum(rate, -T(FLT_MAX)), T(FLT_MAX));
        });
      return patch;
    }
  };

  /// What a thread needs of one step.
  struct Step {
    T k[rows], v[columns], erase[rows], decay[Mode == Decay::Head ? 1 : has_rates ? columns : rows];

    SSMC_INLINE T factor(const Patch &rates, int r, int c) const {
      if constexpr (!has_rates)
        return decay[Mode == Decay::Head ? 0 : r];
      else if constexpr (words == 1)
        return fast_exp2(decay[c] * rates.at[r][c]);
      else
        return exp(decay[c] * rates.at[r][c]);
    }

    /// Whether this step neither keeps nor reads a row, which then need not be finite.
    SSMC_INLINE bool resets(int r) const {
      return decay[Mode == Decay::Head ? 0 : r] == 0 && erase[r] == 0;
    }

    /// Takes the step. That leaves in `v` what was written: v - erase^T S.
    SSMC_INLINE void advance(Patch &state, const Patch &rates) {
      if constexpr (Erases) {
        T found[columns] = {};
        for_patch([&](int r, int c) {
          if (!resets(r))
            found[c] += erase[r] * state.at[r][c];
        });
        sum_over_team(found);
#pragma unroll
        for (int c = 0; c < columns; ++c)
          v[c] -= found[c];
      }
      for_patch([&](int r, int c) {
        state.at[r][c] = decayed(factor(rates, r, c), state.at[r][c], k[r] * v[c]);
      });
    }
  };

  /// factor * x + added, where a factor of zero forgets x even if that is not finite.
  static SSMC_INLINE T decayed(T factor, T x, T added) {
    return factor == 0 ? added : factor * x + added;
  }

  /// Gives each lane the sums over all lanes that share its columns.
  static SSMC_INLINE void sum_over_team(T (&sums)[columns]) {
#pragma unroll
    for (int mask = 1; mask < team; mask *= 2)
#pragma unroll
      for (int c = 0; c < columns; ++c)
        sums[c] += shuffle_xor(sums[c], mask);
  }

  /// Sums x[r] * patch[r][c] over this thread's keys.
  static SSMC_INLINE void partial_dot(T (&sums)[columns], const T (&x)[rows], const Patch &patch) {
#pragma unroll
    for (T &sum : sums)
      sum = 0;
    for_patch([&](int r, int c) { sums[c] += x[r] * patch.at[r][c]; });
  }

  template <int Steps>
  struct Tile {
    using KeyLines = Lines<T, Steps, Keys>;
    using ValueLines = Lines<T, Steps, width>;
    using DecayLines = Lines<T, Steps, decays>;
    KeyLines k;
    ValueLines v;
    DecayLines decay;
    Lines<T, Erases ? Steps : 1, Keys> erase;

    SSMC_INLINE Step step(int s) const {
      Step step{};
      load_vector(step.k, &k.at[s][first_key()]);
      load_vector(step.v, &v.at[s][first_column()]);
      load_vector(step.decay, &decay.at[s][Mode == Decay::Head ? 0
                                           : has_rates         ? first_column()
                                                               : first_key()]);
      if constexpr (Erases)
        load_vector(step.erase, &erase.at[s][first_key()]);
      return step;
    }

    struct Fetched {
      typename KeyLines::template Fetched<X> k, erase;
      typename ValueLines::template Fetched<X> v;
      typename DecayLines::template Fetched<D> decay;

      SSMC_INLINE void fetch(const Operands &from, const Place &at, int keys, Index t, int steps) {
        k.fetch(address(from.k, at.batch, at.head, t), from.k.step, steps, keys);
        v.fetch(address(from.v, at.batch, at.head, t) + at.column, from.v.step, steps, at.columns);
        decay.fetch(address(from.decay, at.batch, at.head, t) + (has_rates ? at.column : 0),
                    from.decay.step, steps, has_rates ? at.columns : keys);
        if constexpr (Erases)
          erase.fetch(address(from.erase, at.batch, at.head, t), from.erase.step, steps, keys);
      }

      SSMC_INLINE void put(Tile &to, int steps) const {
        k.put(to.k, steps);
        v.put(to.v, steps);
        decay.put(to.decay, steps, has_rates ? 0 : 1);
        if constexpr (Erases)
          erase.put(to.erase, steps);
      }
    };
  };
};

} // namespace ssmc::cuda::matrix
