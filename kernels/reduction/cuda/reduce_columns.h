// reduce_columns: for each (c0, c2), each phase in turn combines its values over c1, knowing the
// totals of the phases before it; then finish(c0, 0, c2) takes all the totals.
//
// Layout     Runs go along c2. A column is one run at one c0.
// Ownership  A block is `lanes` neighbouring columns by 256 / lanes threads that take the rows in
//            turn, with their totals in registers. When there is one phase, and columns are too few
//            to fill the chip, several blocks share them, and a second launch combines their parts.
// Cost       The first phase reads from memory, in pieces of at least 128 bytes. With several
// phases
//            that is 64, so that the later ones find the block's columns in L1.
#pragma once

#include "reduction/cuda/combine.h"
#include "reduction/cuda/parts.h"
#include "reduction/cuda/phases.h"

namespace ssmc::cuda {

template <class T, class Finish, class... Phases>
struct ReduceColumns {
  static constexpr int width = PhaseList<Phases...>::width, count = (0 + ... + Phases::outputs);
  static constexpr bool repeats = sizeof...(Phases) > 1;
  static constexpr int threads = 256;
  static constexpr int resident = repeats ? 0 : count * width * sizeof(T) <= 64 ? 3 : 1;
  static constexpr int shared_bytes = width * threads * sizeof(T);
  using Totals = Values<T, count, width>;

  /// No other block shares a block's columns, until `parts` is set.
  ReduceColumns(Extents extents, Index chip, const Finish &finish, const Phases &...phases)
      : extents(extents), runs(ceil_div(extents.c2, width)), lane_bits(choose_lanes(chip)),
        strips(count_strips(lane_bits)), finish(finish), phases{phases...} {}

  Extents extents;
  Divisor runs; ///< The number of runs along c2.
  int lane_bits;
  Divisor strips; ///< The number of blocks across the columns.
  Parts<T, count, width> parts;
  Finish finish;
  PhaseList<Phases...> phases;

  struct Member {
    Index c0, c2, split;
    int rank;
    bool active;
  };

  __host__ __device__ int depth() const { return threads >> lane_bits; }

  SSMC_INLINE Member member(Index block) const {
    const auto [split, strip] = strips.divide(block);
    const int lane = thread_index() & ((1 << lane_bits) - 1);
    const auto [c0, run] = runs.divide((strip << lane_bits) + lane);
    return {c0, run * width, split, thread_index() >> lane_bits, c0 < extents.c0};
  }

  SSMC_INLINE void operator()(Index block) const {
    const Member me = member(block);
    if constexpr (repeats)
      prefetch_all(me, phases);
    Totals totals{};
    walk<0>(me, phases, totals);
    if (!me.active || me.rank != 0)
      return;
    if (!repeats && parts.count > 0)
      parts.put(me.split, me.c0, 0, me.c2, totals);
    else
      finish(clipped<width>(extents.c2 - me.c2), me.c0, Index(0), me.c2, totals.in(), Nothing{});
  }

private:
  /// Runs the phase whose totals start at `Known`, and the ones after it.
  template <int Known, class Phase, class... Rest>
  SSMC_INLINE void walk(const Member &me, const PhaseList<Phase, Rest...> &list,
                        Totals &totals) const {
    if constexpr (Phase::outputs == 0) {
      sweep(me, list.first, totals, Nothing{});
    } else {
      constexpr Combine how = Phase::combine;
      auto own = identities<how, T, Phase::outputs, width>();
      sweep(me, list.first, totals,
            [&](int k, int v, T x) { own.at[k][v] = combine<how>(own.at[k][v], x); });
#pragma unroll
      for (int k = 0; k < Phase::outputs; ++k) {
        combine_across<how, threads>(own.at[k], 1 << lane_bits, threads);
#pragma unroll
        for (int v = 0; v < width; ++v)
          totals.at[Known + k][v] = own.at[k][v];
      }
    }
    if constexpr (sizeof...(Rest) > 0)
      walk<Known + Phase::outputs>(me, list.rest, totals);
  }

  /// The totals leave registers for few blocks, so each thread asks for all its rows at once.
  template <class Phase, class... Rest>
  SSMC_INLINE void prefetch_all(const Member &me, const PhaseList<Phase, Rest...> &list) const {
#pragma unroll 1
    for (Index c1 = me.rank; me.active && c1 < extents.c1; c1 += depth())
      prefetch<T>(list.first, me.c0, c1, me.c2);
    if constexpr (sizeof...(Rest) > 0)
      prefetch_all(me, list.rest);
  }

  template <class Phase, class Out>
  SSMC_INLINE void sweep(const Member &me, const Phase &phase, const Totals &known, Out out) const {
    const Index step = most<Index>(parts.count, 1) * depth();
#pragma unroll 1
    for (Index c1 = me.split * depth() + me.rank; me.active && c1 < extents.c1; c1 += step)
      call<width>(phase, extents.c2 - me.c2, me.c0, c1, me.c2, known.in(), out);
  }

  Index count_strips(int bits) const { return ceil_div(extents.c0 * runs.value, Index(1) << bits); }

  /// Gives a block fewer columns and more threads for each, while the chip has room for more
  /// blocks, or while each thread has so many rows that their rounding errors would add up, or that
  /// a later phase would not find them in cache.
  int choose_lanes(Index chip) const {
    constexpr int fewest = repeats ? 2 : 3, most_rows = repeats ? 8 : 256;
    int bits = ceil_log2(threads);
    while (bits > least(ceil_log2(extents.c0 * runs.value), fewest) &&
           extents.c1 / (threads >> bits) > (count_strips(bits) < chip ? 4 : most_rows))
      --bits;
    return bits;
  }
};

/// A stage that gives part c1 of each total.
template <class T, int Count, int Width, Combine How>
struct LoadPart {
  static constexpr int width = Width, outputs = Count;
  static constexpr Combine combine = How;
  Parts<T, Count, Width> parts;

  template <class In, class Out>
  SSMC_INLINE void operator()(Run<Width>, Index c0, Index c1, Index c2, In, Out out) const {
    const auto terms = parts.get(c1, c0, 0, c2);
#pragma unroll
    for (int i = 0; i < Count * Width; ++i)
      out(i / Width, i % Width, terms.at[i / Width][i % Width]);
  }
};

/// Combines parts that have one line, and hands the totals to `finish`. Unlike `add_parts`, it
/// suits many parts of few totals. `chip` is the number of blocks that fill the GPU.
template <Combine How, class T, int Count, int Width, class Finish>
Status combine_parts(const Launch &launch, Index chip, const Parts<T, Count, Width> &parts,
                     const Finish &finish) {
  const ReduceColumns<T, Finish, LoadPart<T, Count, Width, How>> kernel(
      {parts.extents.c0, parts.count, parts.extents.c2}, chip, finish, {parts});
  return start(launch, kernel.strips.value, kernel);
}

template <class T, class Finish, class First, class... Rest>
Status reduce_columns(const Launch &launch, Extents extents, const Finish &finish,
                      const First &first, const Rest &...rest) {
  Index chip = 0;
  SSMC_TRY(count_blocks_to_fill(chip));
  ReduceColumns<T, Finish, First, Rest...> kernel(extents, chip, finish, first, rest...);
  const Index strips = kernel.strips.value;
  if constexpr (sizeof...(Rest) == 0) {
    const auto splits = clamp<Index>(chip / strips, 1, extents.c1 / (Index(kernel.depth()) * 8));
    if (splits > 1) {
      Workspace workspace(launch);
      kernel.parts = {workspace, splits, {extents.c0, 1, extents.c2}};
      SSMC_TRY(start(launch, strips * splits, kernel));
      return combine_parts<First::combine>(launch, chip, kernel.parts, finish);
    }
  }
  return start(launch, strips, kernel);
}

} // namespace ssmc::cuda
