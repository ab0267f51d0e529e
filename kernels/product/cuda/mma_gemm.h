// mma_gemm: gemm for Half and BFloat operands, on tensor cores, with float sums and the stage as
// its epilogue.
//
// Layout     Operand tiles (mma_operand.h) pass through a ring of four, filled by cp.async; the
//            sums then reuse that memory (product_tiles.h).
// Ownership  A block has Side x Side sums, and each of its four warps a quarter, in registers.
// Cost       For each 32 of k and a side of 128, a block reads 16 KB, and a warp issues 8 copies,
//            16 ldmatrix, 64 mma and one barrier. A side of 64 gives four times the blocks, each
//            with half the reads and a quarter of the mma.
#pragma once

#include "product/cuda/mma_operand.h"
#include "product/cuda/product_tiles.h"

namespace ssmc::cuda {

template <class In, int Groups, int Side, class Store>
struct MmaGemm : ProductTiles<Groups, Store, MmaTile::threads, Side, Side, MmaTile::depth> {
  using Tiles = ProductTiles<Groups, Store, MmaTile::threads, Side, Side, MmaTile::depth>;
  using Tiles::along_n, Tiles::k_steps, Tiles::steps, Tiles::steps_per_split;
  using typename Tiles::Origin;
  using Rows = MmaOperand<In, along_n ? 1 : Groups, Side>;
  using Columns = MmaOperand<In, along_n ? Groups : 1, Side>;
  static constexpr int depth = MmaTile::depth, ring = 4;
  static constexpr int shared_bytes = most(ring * 2 * Rows::bytes, Tiles::staged_bytes);

  Rows rows;
  Columns columns;

  MmaGemm(GemmShape shape, Matrix<const In> a, Matrix<const In> b, const Store &store)
      : Tiles(shape, store), rows(along_n ? a : b, shape, along_n),
        columns(along_n ? b : a, shape, !along_n) {}

  using Sums = float[Rows::fragments][2 * Columns::fragments][4];

  struct Fragments {
    uint32_t rows[Rows::fragments][4], columns[Columns::fragments][4];
  };

  static SSMC_INLINE int warp_row() { return warp_index() % 2; }
  static SSMC_INLINE int warp_column() { return warp_index() / 2; }
  static SSMC_INLINE char *slot(unsigned step) {
    return shared_memory<char>() + step % ring * 2 * Rows::bytes;
  }

  SSMC_INLINE void operator()(Index block) const {
    const Origin origin = this->locate(block);
    this->prefetch_stage(origin);
    Sums sums = {};
    // With both operands aligned the loop has no branch, and its copies hide between the products.
    if (rows.aligned && columns.aligned)
      accumulate<true>(origin, sums);
    else
      accumulate<false>(origin, sums);
    stage_sums(sums);
    this->finish(origin);
  }

  SSMC_INLINE void load(Fragments &x, unsigned step, int tile_k) const {
    rows.template load<true>(x.rows, slot(step), warp_row(), tile_k);
    columns.template load<false>(x.columns, slot(step) + Rows::bytes, warp_column(), tile_k);
  }

  static SSMC_INLINE void multiply(Sums &sums, const Fragments &x) {
#pragma unroll
    for (int i = 0; i < Rows::fragments; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * Columns::fragments; ++j)
        mma<is_bfloat<In>>(sums[i][j], x.rows[i], x.columns[j / 2][j % 2 * 2],
                           x.columns[j / 2][j % 2 * 2 + 1]);
    }
  }

  template <bool Aligned>
  SSMC_INLINE void accumulate(const Origin &origin, Sums &sums) const {
    const Index first = origin.split * steps_per_split;
    const int count = int(least(steps_per_split, steps - first));
    const auto [outer, k_step] = k_steps.divide(first);
    auto row_cursor = rows.cursor(origin.batch, outer, origin.row, k_step * depth);
    auto column_cursor = columns.cursor(origin.batch, outer, origin.column, k_step * depth);
    Index steps_left = k_steps.value - k_step; // Until `outer` advances.

    const auto fetch = [&](int step) {
      const bool last = --steps_left == 0;
      rows.template copy<Aligned>(row_cursor, slot(step), step < count, last);
      columns.template copy<Aligned>(column_cursor, slot(step) + Rows::bytes, step < count, last);
      commit_copies();
      steps_left = last ? k_steps.value : steps_left;
    };

#pragma unroll 1
    for (int step = 0; step < ring - 1; ++step)
      fetch(step);
    wait_copies<ring - 2>();
    sync_block();
    // Fragments are loaded half a step ahead, so that the barrier does not expose their latency.
    Fragments even, odd;
    load(even, 0, 0);
#pragma unroll 1
    for (int step = 0; step < count; ++step) {
      load(odd, step, 16);
      multiply(sums, even);
      fetch(step + ring - 1);
      wait_copies<ring - 2>();
      sync_block();
      load(even, step + 1, 0);
      multiply(sums, odd);
    }
  }

  /// Moves the sums to shared memory, once the operands' tiles have left it.
  static SSMC_INLINE void stage_sums(const Sums &sums) {
    wait_copies<0>();
    sync_block();
#pragma unroll
    for (int i = 0; i < Rows::fragments; ++i)
      Tiles::stage(sums[i], (warp_row() * Rows::fragments + i) * 16,
                   warp_column() * Columns::fragments * 16);
    sync_block();
  }
};

template <int Groups, int Side, class In, class Store>
Status mma_gemm(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
                const Store &store) {
  return start_product(launch, MmaGemm<In, Groups, Side, Store>(shape, a, b, store));
}

} // namespace ssmc::cuda
