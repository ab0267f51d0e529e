// reduce_columns: finish(c0, 0, c2) takes load's values at (c0, c1, c2), combined over c1.
//
// Layout     Runs go along c2. A column is one run at one c0.
// Ownership  A block is `lanes` neighbouring columns by 256 / lanes threads that take the rows in
//            turn, with their totals in registers. When columns are too few to fill the chip,
//            several blocks share them, and a second launch combines their parts.
// Cost       Load's bytes, once, in pieces of at least 128 bytes; one operation a value.
#pragma once

#include "reduction/cuda/combine.h"
#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

template <class T, class Load, class Finish>
struct ReduceColumns {
  static constexpr int width = Load::width, count = Load::outputs;
  static constexpr int threads = 256, resident = count * width * sizeof(T) <= 64 ? 3 : 1;
  static constexpr int shared_bytes = width * threads * sizeof(T);
  static constexpr Combine how = Load::combine;
  using Totals = Values<T, count, width>;

  Extents extents;
  Divisor runs;   ///< The number of runs along c2.
  Divisor strips; ///< The number of blocks across the columns.
  int lane_bits;
  Index splits; ///< The number of blocks that share a column in this launch.
  bool from_parts;
  Parts<T, count, width> parts;
  Load load;
  Finish finish;

  SSMC_INLINE void operator()(Index block) const {
    const int lanes = 1 << lane_bits, depth = threads >> lane_bits;
    const int rank = thread_index() >> lane_bits;
    const auto [split, strip] = strips.divide(block);
    const auto [c0, run] = runs.divide(strip * lanes + (thread_index() & (lanes - 1)));
    const Index c2 = run * width;
    const bool active = c0 < extents.c0;

    Totals totals = identities<how, T, count, width>();
    const auto add = [&](int k, int v, T x) { totals.at[k][v] = combine<how>(totals.at[k][v], x); };
    if (active && from_parts) {
      for (Index part = rank; part < parts.count; part += depth) {
        const Totals terms = parts.get(part, c0, 0, c2);
#pragma unroll
        for (int i = 0; i < count * width; ++i)
          add(i / width, i % width, terms.at[i / width][i % width]);
      }
    } else if (active) {
#pragma unroll 1
      for (Index c1 = split * depth + rank; c1 < extents.c1; c1 += splits * depth)
        call<width>(load, extents.c2 - c2, c0, c1, c2, Nothing{}, add);
    }
#pragma unroll
    for (int k = 0; k < count; ++k)
      combine_across<how, threads>(totals.at[k], lanes, threads);

    if (!active || rank != 0)
      return;
    if (splits > 1)
      parts.put(split, c0, 0, c2, totals);
    else
      finish(clipped<width>(extents.c2 - c2), c0, Index(0), c2, totals.in(), Nothing{});
  }
};

template <class T, class Load, class Finish>
Status reduce_columns(const Launch &launch, Extents extents, const Load &load,
                      const Finish &finish) {
  using Kernel = ReduceColumns<T, Load, Finish>;
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Index chip = Index(multiprocessors) * 8; // In blocks.
  const Index runs = ceil_div(extents.c2, Kernel::width), columns = extents.c0 * runs;

  // Give a block fewer columns and more threads for each, while the chip has room for more blocks,
  // or while each thread's sum is so long that its rounding errors would add up.
  int lane_bits = ceil_log2(Kernel::threads);
  const auto depth = [&] { return Kernel::threads >> lane_bits; };
  const auto strips = [&] { return ceil_div(columns, Index(1) << lane_bits); };
  while (lane_bits > least(ceil_log2(columns), 3) &&
         extents.c1 / depth() > (strips() < chip ? 4 : 256))
    --lane_bits;
  const auto splits = clamp<Index>(chip / strips(), 1, extents.c1 / (Index(depth()) * 8));

  Kernel kernel{extents, runs, strips(), lane_bits, splits, false, {}, load, finish};
  if (splits > 1) {
    Workspace workspace(launch);
    kernel.parts = {workspace, splits, {extents.c0, 1, extents.c2}};
    SSMC_TRY(start(launch, strips() * splits, kernel));
    kernel.splits = 1;
    kernel.from_parts = true;
  }
  return start(launch, strips(), kernel);
}

} // namespace ssmc::cuda
