// mma_gemm: gemm for Half and BFloat operands, on tensor cores, with float sums and the stage as
// its epilogue.
//
// Layout     The result's columns are the stage's inner coordinate: for inner 1 the kernel computes
//            the transpose. The groups of b share a tile, so one thread's run gets all of them.
//            Operand tiles (mma_operand.h) pass through a ring of four, filled by cp.async; the
//            sums then reuse that memory to turn fragments into runs.
// Ownership  A block has 128 x 128 sums and a warp 64 x 64, in registers. Two blocks share a
//            multiprocessor, so that one's epilogue overlaps the other's products. When tiles are
//            too few to fill the chip and the sum is long, blocks share it and leave parts.
// Cost       For each 32 of k, a block reads 16 KB, and a warp issues 8 copies, 16 ldmatrix, 64 mma
//            and one barrier.
#pragma once

#include "product/cuda/mma_operand.h"
#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

template <class In, int Groups, class Store>
struct MmaGemm {
  static constexpr bool along_n = Store::inner == 2;
  using Rows = MmaOperand<In, along_n ? 1 : Groups>;
  using Columns = MmaOperand<In, along_n ? Groups : 1>;
  static constexpr int width = Store::width, depth = MmaTile::depth, ring = 4;
  static constexpr int pitch = MmaTile::lines + 8;
  static constexpr int threads = MmaTile::threads, resident = 2;
  static constexpr int shared_bytes =
      most<int>(ring * 2 * MmaTile::bytes, sizeof(float[MmaTile::lines][pitch]));

  Rows rows;
  Columns columns;
  Divisor k_steps; ///< The tiles along k for each value of `outer`.
  Index steps, steps_per_split;
  /// Tiles along the shorter side are neighbours in the grid, so the longer operand is read once.
  bool rows_first;
  Divisor minor_tiles, major_tiles, batches;
  Parts<float, Groups, width> parts;
  Store store;

  /// The sum is not split at first.
  MmaGemm(GemmShape shape, Matrix<const In> a, Matrix<const In> b, const Store &store)
      : rows(along_n ? a : b, shape, along_n), columns(along_n ? b : a, shape, !along_n),
        k_steps(ceil_div(shape.k, depth)), steps(shape.outer * k_steps.value),
        steps_per_split(steps), rows_first(rows.tiles() < columns.tiles()),
        minor_tiles(least(rows.tiles(), columns.tiles())),
        major_tiles(most(rows.tiles(), columns.tiles())), batches(shape.batch), store(store) {}

  Index tiles() const { return batches.value * rows.tiles() * columns.tiles(); }

  struct Origin {
    Index split, batch, row, column;
  };
  using Sums = float[Rows::fragments][2 * Columns::fragments][4];

  struct Fragments {
    uint32_t rows[Rows::fragments][4], columns[Columns::fragments][4];
  };

  static SSMC_INLINE int warp_row() { return warp_index() % 2; }
  static SSMC_INLINE int warp_column() { return warp_index() / 2; }
  static SSMC_INLINE char *slot(unsigned step) {
    return shared_memory<char>() + step % ring * 2 * MmaTile::bytes;
  }

  /// A sum's place in shared memory. The swizzle avoids bank conflicts between runs of 8.
  static SSMC_INLINE float *staged(unsigned row, unsigned column) {
    return shared_memory<float>() + row * pitch + (column ^ ((column / 32 ^ row) % 2 * 4));
  }

  SSMC_INLINE Origin locate(Index block) const {
    const auto [strip, minor] = minor_tiles.divide(block);
    const auto [product, major] = major_tiles.divide(strip);
    const auto [split, batch] = batches.divide(product);
    return {split, batch, (rows_first ? minor : major) * Rows::span,
            (rows_first ? major : minor) * Columns::span};
  }

  SSMC_INLINE void operator()(Index block) const {
    const Origin origin = locate(block);
    if (parts.count == 0)
      for_runs<32>(origin, [&](int, int, Index row, Index column) {
        prefetch<float>(store, origin.batch, along_n ? row : column, along_n ? column : row);
      });
    Sums sums = {};
    // With both operands aligned the loop has no branch, and its copies hide between the products.
    if (rows.aligned && columns.aligned)
      accumulate<true>(origin, sums);
    else
      accumulate<false>(origin, sums);
    stage_sums(sums);
    finish(origin);
  }

  SSMC_INLINE void load(Fragments &x, unsigned step, int tile_k) const {
    rows.template load<true>(x.rows, slot(step), warp_row(), tile_k);
    columns.template load<false>(x.columns, slot(step) + MmaTile::bytes, warp_column(), tile_k);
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
      columns.template copy<Aligned>(column_cursor, slot(step) + MmaTile::bytes, step < count,
                                     last);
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
    const int lane = lane_index();
    const int row = warp_row() * Rows::fragments * 16 + lane / 4;
    const int column = warp_column() * Columns::fragments * 16 + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < 2 * Columns::fragments; ++j) {
      float *const top = staged(row, column + 8 * j);
#pragma unroll
      for (int i = 0; i < 2 * Rows::fragments; ++i) {
        const float *const pair = sums[i / 2][j] + i % 2 * 2;
        store_as(top + 8 * i * pitch, Vector<float, 2>{pair[0], pair[1]});
      }
    }
    sync_block();
  }

  /// Divides among the threads those runs of a tile that start inside the result.
  template <int Width, class Visit>
  SSMC_INLINE void for_runs(const Origin &origin, Visit visit) const {
    constexpr int across = Columns::span / Width;
    const int column = thread_index() % across * Width;
    const int height = int(least<Index>(rows.extent - origin.row, Rows::span));
    if (origin.column + column >= columns.extent)
      return;
#pragma unroll 1
    for (int row = thread_index() / across; row < height; row += threads / across)
      visit(row, column, origin.row + row, origin.column + column);
  }

  SSMC_INLINE void finish(const Origin &origin) const {
    for_runs<width>(origin, [&](int tile_row, int tile_column, Index row, Index column) {
      constexpr int piece = least(width, 4);
      Values<float, Groups, width> values;
#pragma unroll
      for (int i = 0; i < Groups * width; i += piece) {
        const int group = i / width, v = i % width;
        const auto x = load_as<Vector<float, piece>>(
            staged(tile_row + (along_n ? 0 : group * Rows::span),
                   tile_column + v + (along_n ? group * Columns::span : 0)));
#pragma unroll
        for (int e = 0; e < piece; ++e)
          values.at[group][v + e] = x.at[e];
      }
      if (parts.count > 0)
        parts.put(origin.split, origin.batch, row, column, values);
      else
        call<width>(store, columns.extent - column, origin.batch, along_n ? row : column,
                    along_n ? column : row, values.in(), Nothing{});
    });
  }
};

template <int Groups, class In, class Store>
Status mma_gemm(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
                const Store &store) {
  MmaGemm<In, Groups, Store> kernel(shape, a, b, store);

  // A split must be long enough to justify a trip through the workspace, and its steps fit an int.
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const auto wanted =
      clamp<Index>(multiprocessors * kernel.resident / kernel.tiles(), 1, kernel.steps / 16);
  kernel.steps_per_split = least<Index>(ceil_div(kernel.steps, wanted), 1 << 30);
  const Index splits = ceil_div(kernel.steps, kernel.steps_per_split);

  Workspace workspace(launch);
  if (splits > 1)
    kernel.parts = {workspace, splits, {shape.batch, kernel.rows.extent, kernel.columns.extent}};
  SSMC_TRY(start(launch, kernel.tiles() * splits, kernel));
  return splits > 1 ? add_parts(launch, kernel.parts, store) : nullptr;
}

} // namespace ssmc::cuda
