// hopper_gemm: mma_gemm for sm_90a, with one or two groups.
//
// Layout     A step's operands are boxes of 64 lines by 64 of k, as they lie in memory. The copy
//            engine fills a ring of steps; the sums then reuse that memory (product_tiles.h). Two
//            groups have half of an operand's boxes each.
// Ownership  A block has 128 rows of 128 or 256 sums, and a warpgroup 64 of those rows, in
//            registers. One thread starts the copies.
// Cost       For each 64 of k, a warp issues four wgmma and two barriers, and a block reads 32 KB
//            for 128 columns or 48 KB for 256. A wide block has a multiprocessor to itself, so no
//            products run beside its epilogue.
#pragma once

#include "product/cuda/boxes.h"
#include "product/cuda/product_tiles.h"

namespace ssmc::cuda {

template <class In, int Groups>
struct HopperOperand {
  static_assert(Groups <= 2, "a group needs a box of its own");
  BoxSource<In> source;
  bool is_across = false; ///< Whether its lines are contiguous, rather than k.

  /// `x` is the product's left operand, or otherwise its right.
  Status describe(const Launch &launch, Matrix<const In> x, GemmShape shape, bool left) {
    using Axis = typename BoxSource<In>::Axis;
    const Axis lines{left ? shape.m : shape.n, left ? x.row : x.column},
        k{shape.k, left ? x.column : x.row};
    is_across = shape.k > 1 ? k.stride != 1 : lines.stride == 1;
    return source.describe(launch, x.data,
                           {is_across ? lines : k,
                            is_across ? k : lines,
                            {Groups, x.group},
                            {shape.outer, x.outer},
                            {shape.batch, x.batch}});
  }

  template <int Threads, int Count>
  SSMC_INLINE void fetch(Box<In> (&boxes)[Count], uint64_t *barrier, Index batch, Index outer,
                         Index first_line, Index k) const {
    constexpr int each = Count / Groups;
#pragma unroll 1
    for (int i = 0; i < Count; ++i) {
      const Index line = first_line + i % each * Box<In>::side;
      source.template fetch<Threads>(
          boxes[i], barrier, {is_across ? line : k, is_across ? k : line, i / each, outer, batch});
    }
  }
};

template <class In, int Groups, int Columns, class Store>
struct HopperGemm : ProductTiles<Groups, Store, 256, 128, Columns, Box<In>::side> {
  using Tiles = ProductTiles<Groups, Store, 256, 128, Columns, Box<In>::side>;
  using Tiles::Tiles, Tiles::along_n, Tiles::threads;
  using typename Tiles::Origin;
  /// The rings of a multiprocessor's blocks take 192 KB.
  static constexpr int depth = Box<In>::side, ring = Columns == 128 ? 3 : 4;
  struct Shared {
    Box<In> rows[ring][2], columns[ring][Columns / Box<In>::side];
    Arrivals<ring> arrivals; ///< Beyond the memory that the sums take.
  };
  static constexpr int shared_bytes = bytes_of_boxes<Shared>;
  static_assert(Tiles::staged_bytes <= sizeof(Shared::rows) + sizeof(Shared::columns));

  HopperOperand<In, along_n ? 1 : Groups> rows;
  HopperOperand<In, along_n ? Groups : 1> columns;

  using Sums = float[Columns / 8][4];

  SSMC_INLINE void operator()(Index block) const {
    const Origin origin = this->locate(block);
    Shared &shared = shared_boxes<Shared>();
    const Index first = origin.split * this->steps_per_split;
    const int count = int(least(this->steps_per_split, this->steps - first));
    const auto fetch = [&](int step) {
      const auto [outer, k_step] = this->k_steps.divide(first + step);
      uint64_t *const barrier = shared.arrivals.of(step);
      rows.template fetch<threads>(shared.rows[step % ring], barrier, origin.batch, outer,
                                   origin.row, k_step * depth);
      columns.template fetch<threads>(shared.columns[step % ring], barrier, origin.batch, outer,
                                      origin.column, k_step * depth);
      shared.arrivals.close(step);
    };
    shared.arrivals.init();
    for (int step = 0; step < least(count, ring); ++step)
      fetch(step);
    this->prefetch_stage(origin);
    sync_block();

    Sums sums = {};
    // A layout is part of the instruction, so each has its own loop.
    if (rows.is_across)
      columns.is_across ? accumulate<true, true>(shared, sums, count, fetch)
                        : accumulate<true, false>(shared, sums, count, fetch);
    else
      columns.is_across ? accumulate<false, true>(shared, sums, count, fetch)
                        : accumulate<false, false>(shared, sums, count, fetch);
    sync_block();
    Tiles::stage(sums, warp_index() * 16, 0);
    sync_block();
    this->finish(origin);
  }

  template <bool RowsAcross, bool ColumnsAcross, class Fetch>
  static SSMC_INLINE void accumulate(Shared &shared, Sums &sums, int count, const Fetch &fetch) {
    const int group = warpgroup_index();
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < count; ++step) {
      const Box<In> &left = shared.rows[step % ring][group];
      const Box<In> &right = shared.columns[step % ring][0];
      shared.arrivals.await(step);
      begin_products();
#pragma unroll
      for (int k = 0; k < depth; k += 16)
        wgmma<is_bfloat<In>, RowsAcross, ColumnsAcross>(sums, left.template terms<RowsAcross>(k),
                                                        right.template terms<ColumnsAcross>(k));
      commit_products();
      // The step before has now finished, so its slot is free while this one's products run.
      wait_products<1>();
      sync_block();
      if (step > 0 && step - 1 + ring < count)
        fetch(step - 1 + ring);
    }
    wait_products<0>();
    pin(sums);
  }
};

template <int Groups, int Columns, class In, class Store>
Status hopper_gemm(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
                   const Store &store) {
  HopperGemm<In, Groups, Columns, Store> kernel(shape, store);
  SSMC_TRY(kernel.rows.describe(launch, kernel.along_n ? a : b, shape, kernel.along_n));
  SSMC_TRY(kernel.columns.describe(launch, kernel.along_n ? b : a, shape, !kernel.along_n));
  return start_product(launch, kernel);
}

} // namespace ssmc::cuda
