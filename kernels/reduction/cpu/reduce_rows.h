// For each row c0, phase after phase: total[k] = combine over (c1, c2) of the phase's value k,
// where a phase sees the totals of those before it. Then finish(c0) takes them all.
//
// Layout:    a phase's values go to a block on the stack, [value][element], which is folded with
//            vectors when it is full. Blocks are combined in Total<T>. A `light` phase folds a
//            short row of whole vectors, such as a norm's or a matrix's, in registers instead,
//            and a `tiny` one folds four such rows side by side.
// Ownership: a thread has whole rows, and takes a few short ones through each phase together, to
//            fold them at once. When rows are few and long it has a share of every row
//            instead, and the threads meet after each phase.
// Cost:      the stages' bytes, from cache after the first phase; one operation for each value.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/cursor.h"

namespace ssmc::cpu {
namespace rows {

constexpr int block = 512;
constexpr int most_together = 16;

/// Combines `count` values into one vector. It overwrites a vector's worth of memory after them.
template <Combine How, class T>
SSMC_INLINE Vector<T> fold(T *values, int count) {
  constexpr int width = lanes<T>;
  Vector<T> even = broadcast(identity<How, T>()), odd = even;
  store(values + count, even);
  int i = 0;
  for (; i + width < count; i += 2 * width) {
    even = combine<How>(even, load(values + i));
    odd = combine<How>(odd, load(values + i + width));
  }
  if (i < count)
    even = combine<How>(even, load(values + i));
  return combine<How>(even, odd);
}

/// totals[r * stride] = the combined lanes of vectors[r]. The rows share each shuffle, and each
/// result has the same bits as fold_lanes would give.
template <Combine How, class T>
[[gnu::noinline]] void fold_together(const Vector<T> *vectors, int count, Total<T> *totals,
                                     int stride) {
  constexpr int width = lanes<T>;
  Vector<T> x[width];
  SSMC_UNROLL
  for (int r = 0; r < width; ++r)
    x[r] = vectors[r < count ? r : 0];
  SSMC_UNROLL
  for (int round = 1; round <= __builtin_ctz(width); ++round) {
    const int half = width >> round;
    SSMC_UNROLL
    for (int r = 0; r < half; ++r)
      x[r] = combine<How>(interleave<0>(x[r], x[r + half], indices<width>()),
                          interleave<width / 2>(x[r], x[r + half], indices<width>()));
  }
  for (int r = 0; r < count; ++r)
    totals[r * stride] = x[0][r];
}

/// The `in` of a phase: the totals so far, the same for every element.
template <class T, int Count>
struct Known {
  T values[Count + 1];

  SSMC_INLINE explicit Known(const Total<T> *totals) : values{} {
    SSMC_UNROLL
    for (int k = 0; k < Count; ++k)
      values[k] = T(totals[k]);
  }
  SSMC_INLINE T operator()(int k, int) const { return values[k]; }
};

/// Combines `elements` of a row along c2, which are whole vectors, into x[value][slot].
template <class T, class Phase, class In>
SSMC_INLINE void fold_in_registers(const Phase &stage, Index row, Range elements, const In &in,
                                   Vector<T> (*x)[lanes<T>], int slot) {
  alignas(64) T sums[Phase::outputs * lanes<T>];
  SSMC_UNROLL
  for (int k = 0; k < Phase::outputs; ++k)
    store(sums + k * lanes<T>, broadcast(identity<Phase::combine, T>()));
  for (Index i = elements.begin; i < elements.end; i += lanes<T>)
    stage(FixedRun<lanes<T>>{}, row, 0, i, in, Accumulate<Phase::combine, T, lanes<T>>{sums});
  SSMC_UNROLL
  for (int k = 0; k < Phase::outputs; ++k)
    x[k][slot] = load(sums + k * lanes<T>);
}

/// As fold_in_registers for a phase with one value and no totals before it, but for a few rows at
/// once. Their sums then overlap, and they share the loads of a vector that multiplies them all.
template <class T, int Rows, class Phase>
SSMC_INLINE void fold_side_by_side(const Phase &stage, Index row, Range elements, Vector<T> *x) {
  alignas(64) T sums[Rows * lanes<T>];
  SSMC_UNROLL
  for (int r = 0; r < Rows; ++r)
    store(sums + r * lanes<T>, broadcast(identity<Phase::combine, T>()));
  for (Index i = elements.begin; i < elements.end; i += lanes<T>) {
    SSMC_UNROLL
    for (int r = 0; r < Rows; ++r)
      stage(FixedRun<lanes<T>>{}, row + r, 0, i, Nothing{},
            Accumulate<Phase::combine, T, lanes<T>>{sums + r * lanes<T>});
  }
  SSMC_UNROLL
  for (int r = 0; r < Rows; ++r)
    x[r] = load(sums + r * lanes<T>);
}

/// Runs a phase over `elements` of each of `rows`. A row has `Stride` totals, of which the first
/// `Before` are read from `known`, and the phase's own are written to `results` after those.
template <class T, int Before, int Stride, class Phase>
[[gnu::noinline]] void run_phase(const Phase &phase, Extents extents, Range rows, Range elements,
                                 const Total<T> *known, Total<T> *results) {
  constexpr int outputs = Phase::outputs, pitch = block + lanes<T>;
  constexpr bool light = outputs > 0 && requires { Phase::light; };
  const Phase stage = phase;
  const Cursor start(extents, elements.begin);
  const bool one_block = elements.size() > 0 && elements.size() <= block;
  const bool together = one_block && rows.size() >= 4;
  // This changes the order of a sum, so it ignores the number of rows: equal rows give equal bits.
  const bool in_registers =
      light && one_block && extents.c1 == 1 && elements.size() % lanes<T> == 0;
  Vector<T> unfolded[outputs + 1][lanes<T>];
  if constexpr (light && outputs == 1 && Before == 0 && lanes<T> >= 4 && requires { Phase::tiny; })
    for (; in_registers && rows.size() >= lanes<T>; rows.begin += lanes<T>) {
      for (int r = 0; r < lanes<T>; r += 4)
        fold_side_by_side<T, 4>(stage, rows.begin + r, elements, unfolded[0] + r);
      fold_together<Phase::combine, T>(unfolded[0], lanes<T>, results, Stride);
      known += lanes<T> * Stride;
      results += lanes<T> * Stride;
    }
  int waiting = 0;
  for (Index row = rows.begin; row < rows.end; ++row, known += Stride, results += Stride) {
    const Known<T, Before> in(known);
    alignas(64) T values[outputs * pitch + 1];
    Total<T> *totals = results + Before;
    if constexpr (outputs > 0)
      for (int k = 0; k < outputs; ++k)
        totals[k] = identity<Phase::combine, T>();
    Cursor at = start;
    for (Index left = elements.size(); left > 0; left -= block) {
      if (in_registers) {
        if constexpr (light)
          fold_in_registers<T>(stage, row, elements, in, unfolded, waiting);
      } else {
        const int count = int(min(left, block));
        for (int filled = 0; filled < count;) {
          const Run run = at.run(extents, count - filled);
          stage(run, row, at.c1, at.c2, in, Give<T>{values + filled, pitch});
          at.advance(extents, run);
          filled += run.count;
        }
        if constexpr (outputs > 0)
          for (int k = 0; k < outputs; ++k)
            unfolded[k][waiting] = fold<Phase::combine>(values + k * pitch, count);
      }
      if constexpr (outputs > 0)
        if (!together)
          for (int k = 0; k < outputs; ++k)
            totals[k] = combine<Phase::combine, Total<T>>(
                totals[k], fold_lanes<Phase::combine, T>(unfolded[k][0]));
    }
    if constexpr (outputs > 0)
      if (together && (++waiting == lanes<T> || row + 1 == rows.end)) {
        for (int k = 0; k < outputs; ++k)
          fold_together<Phase::combine, T>(unfolded[k], waiting,
                                           totals + k - (waiting - 1) * Stride, Stride);
        waiting = 0;
      }
  }
}

/// Runs a phase over all rows, each cut into `parts`. `totals` is [1 + part][row][Stride].
template <class T, int Before, int Stride, class Phase>
void run_split_phase(const Launch &launch, int parts, const Phase &phase, Extents extents,
                     Total<T> *totals) {
  const Index each = extents.c0 * Stride;
  parallel(launch, parts, [&](int part) {
    run_phase<T, Before, Stride>(phase, extents, {0, extents.c0},
                                 share(extents.c1 * extents.c2, part, parts, 64), totals,
                                 totals + (1 + part) * each);
  });
  if constexpr (Phase::outputs > 0)
    for (Index i = 0; i < extents.c0 * Phase::outputs; ++i) {
      Total<T> *total = totals + i / Phase::outputs * Stride + Before + i % Phase::outputs;
      *total = identity<Phase::combine, T>();
      for (int part = 0; part < parts; ++part)
        *total = combine<Phase::combine>(*total, total[(1 + part) * each]);
    }
}

template <class T, int Stride, class Finish>
[[gnu::noinline]] void run_finish(const Finish &finish, Range rows, const Total<T> *totals) {
  const Finish stage = finish;
  SSMC_EACH (r, Run{int(rows.size())})
    stage(FixedRun<1>{}, rows.begin + r, 0, 0, Known<T, Stride>(totals + r * Stride), Nothing{});
}

/// Calls visit<Before>(phase) for each phase, `Before` being the count of earlier totals.
template <int Before = 0, class Visit, class Phase, class... Later>
SSMC_INLINE void each_phase(const Visit &visit, const Phase &phase, const Later &...later) {
  visit.template operator()<Before>(phase);
  if constexpr (sizeof...(later) > 0)
    each_phase<Before + Phase::outputs>(visit, later...);
}

} // namespace rows

template <class T, class Finish, class... Phases>
Status reduce_rows(const Launch &launch, Extents extents, const Finish &finish,
                   const Phases &...phases) {
  constexpr int stride = (Phases::outputs + ...);
  const Index length = extents.c1 * extents.c2;
  const int pieces = count_parts(launch, extents.c0 * length, length / (2 * rows::block));
  const bool split = pieces > 1 && extents.c0 < 4 * launch.threads;
  if (launch.covers_smaller)
    launch.measuring((1 + pieces) * min(extents.c0, 4 * Index(launch.threads)) * stride *
                     sizeof(Total<T>));
  if (launch.measuring(split ? (1 + pieces) * extents.c0 * stride * sizeof(Total<T>) : 0))
    return nullptr;

  if (split) {
    auto *totals = static_cast<Total<T> *>(launch.workspace);
    rows::each_phase(
        [&]<int Before>(const auto &phase) {
          rows::run_split_phase<T, Before, stride>(launch, pieces, phase, extents, totals);
        },
        phases...);
    rows::run_finish<T, stride>(finish, {0, extents.c0}, totals);
    return nullptr;
  }

  const int parts = count_parts(launch, extents.c0 * length, extents.c0);
  // A later phase should find the rows in L1.
  const Index together = sizeof...(Phases) == 1 ? rows::most_together
                                                : max(1, min(rows::most_together, 2048 / length));
  parallel(launch, parts, [&](int part) {
    Total<T> totals[rows::most_together * stride + 1];
    const Range range = share(extents.c0, part, parts);
    for (Index row = range.begin; row < range.end; row += together) {
      const Range group{row, min(row + together, range.end)};
      rows::each_phase(
          [&]<int Before>(const auto &phase) {
            rows::run_phase<T, Before, stride>(phase, extents, group, {0, length}, totals, totals);
          },
          phases...);
      rows::run_finish<T, stride>(finish, group, totals);
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
