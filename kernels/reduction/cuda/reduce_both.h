// reduce_both: a reduce_rows if `Rows`, or else a reduce_columns, and in the same launch a sum the
// other way: `across` and `across_finish` are the stages of that other template, whose c0 and c1
// are exchanged. A norm's backward needs both, for the gradients of its input and of its weights.
// Neither may read what the other stores.
//
// Layout     Each block keeps a part of the sums across in the workspace.
// Ownership  A block takes one tile after another: what a block of the first template would have.
//            One thread adds to each element of its part. A second launch adds the parts in order.
// Cost       `across` finds in L1 or L2 what the phases have read. The parts stay in L2.
#pragma once

#include "reduction/cuda/reduce_columns.h"
#include "reduction/cuda/reduce_rows.h"

namespace ssmc::cuda {

template <class T, bool Rows, class Main, class Across>
struct ReduceBoth {
  static constexpr int threads = Main::threads, resident = 0;
  static constexpr int shared_bytes =
      most<int>(Main::shared_bytes, Across::outputs * threads * sizeof(T));
  static constexpr int count = Across::outputs, width = Rows ? Across::width : Main::width;
  static constexpr int part_width = Rows ? width : 1;
  using Sums = Values<T, count, part_width>;

  Main main;
  Across across;
  Index tiles;
  Divisor runs; ///< The number of runs of `across` along c2.
  Parts<T, count, part_width> parts;

  SSMC_INLINE void operator()(Index block) const {
#pragma unroll 1
    for (Index tile = block; tile < tiles; tile += parts.count) {
      main(tile);
      if constexpr (Rows)
        sum_down(block, tile);
      else
        sum_along(block, tile);
    }
  }

private:
  SSMC_INLINE void sum_down(Index block, Index tile) const {
    const Extents &extents = main.extents;
    const Index height = threads >> main.team_bits, end = least((tile + 1) * height, extents.c0);
#pragma unroll 1
    for (Index i = thread_index(); i < extents.c1 * runs.value; i += threads) {
      const auto [c1, run] = runs.divide(i);
      Sums sums{};
#pragma unroll 1
      for (Index row = tile * height; row < end; ++row)
        call<width>(across, extents.c2 - run * width, c1, row, run * width, Nothing{},
                    [&](int k, int v, T x) { sums.at[k][v] += x; });
      add_to_part(block, tile, c1, run * width, sums);
    }
  }

  SSMC_INLINE void sum_along(Index block, Index tile) const {
    const Extents &extents = main.extents;
    const auto me = main.member(tile);
    const int lanes = 1 << main.lane_bits;
#pragma unroll 1
    for (Index first = 0; first < extents.c1; first += main.depth()) {
      const Index c1 = first + me.rank;
      T own[count] = {};
      if (me.active && c1 < extents.c1)
        call<width>(across, extents.c2 - me.c2, c1, me.c0, me.c2, Nothing{},
                    [&](int k, int, T x) { own[k] += x; });
      combine_across<Combine::Sum, threads>(own, 1, lanes);
      Sums sums;
#pragma unroll
      for (int k = 0; k < count; ++k)
        sums.at[k][0] = own[k];
      if (c1 < extents.c1 && thread_index() % lanes == 0)
        add_to_part(block, tile, 0, c1, sums);
    }
  }

  SSMC_INLINE void add_to_part(Index block, Index tile, Index batch, Index position,
                               Sums sums) const {
    if (tile != block) {
      const Sums before = parts.get(block, batch, 0, position);
#pragma unroll
      for (int i = 0; i < count * part_width; ++i)
        sums.at[i / part_width][i % part_width] += before.at[i / part_width][i % part_width];
    }
    parts.put(block, batch, 0, position, sums);
  }
};

/// Hands the total of column c2 to the `finish` of a reduce_rows, as that of a row.
template <class Finish>
struct FinishAsRow {
  Finish finish;

  template <class In>
  SSMC_INLINE void operator()(Run<1> run, Index, Index, Index c2, In in, Nothing) const {
    finish(run, c2, Index(0), Index(0), in, Nothing{});
  }
};

template <class T, bool Rows, class AcrossFinish, class Across, class Finish, class... Phases>
Status reduce_both(const Launch &launch, Extents extents, const AcrossFinish &across_finish,
                   const Across &across, const Finish &finish, const Phases &...phases) {
  Index chip = 0;
  SSMC_TRY(count_blocks_to_fill(chip));
  const auto run = [&]<class Main>(const Main &main, Index tiles, Extents sums, const auto &last) {
    Workspace workspace(launch);
    const ReduceBoth<T, Rows, Main, Across> kernel{main,
                                                   across,
                                                   tiles,
                                                   ceil_div(extents.c2, Across::width),
                                                   {workspace, least(tiles, chip), sums}};
    SSMC_TRY(start(launch, kernel.parts.count, kernel));
    return combine_parts<Combine::Sum>(launch, chip, kernel.parts, last);
  };
  if constexpr (Rows) {
    const ReduceRows<T, Finish, Phases...> main(extents, chip, finish, phases...);
    return run(main, main.blocks(), {extents.c1, 1, extents.c2}, across_finish);
  } else {
    const ReduceColumns<T, Finish, Phases...> main(extents, chip, finish, phases...);
    return run(main, main.strips.value, {1, 1, extents.c1},
               FinishAsRow<AcrossFinish>{across_finish});
  }
}

} // namespace ssmc::cuda
