// How our own products divide their result among blocks, and hand a block's sums to the stage.
//
// Layout     The result's columns are the stage's inner coordinate: for inner 1 a kernel computes
//            the transpose. The groups of b share a tile, so one thread's run gets all of them. The
//            sums pass through shared memory, which turns fragments into runs.
// Ownership  A block has one tile of sums. When tiles are too few to fill the chip and the sum is
//            long, blocks share it and leave parts.
#pragma once

#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

/// A tile has `Rows` x `Columns` sums, and a step takes `Depth` terms of each.
template <int Groups, class Store, int Threads, int Rows, int Columns, int Depth>
struct ProductTiles {
  static constexpr bool along_n = Store::inner == 2;
  static constexpr int threads = Threads, pitch = Columns + 8, width = Store::width;
  /// The groups divide a tile's lines among them. Three groups leave a quarter of it unused.
  static constexpr int shares = Groups == 3 ? 4 : Groups;
  static constexpr int row_span = along_n ? Rows : Rows / shares,
                       column_span = along_n ? Columns / shares : Columns;
  /// A multiprocessor's registers hold 2^15 sums. Where those are several blocks', one's epilogue
  /// overlaps another's products. More than four would leave a thread too few registers for that.
  static constexpr int resident = least((1 << 15) / (Rows * Columns), 4);
  static constexpr int staged_bytes = sizeof(float[Rows][pitch]);

  Index height, breadth;
  Divisor k_steps; ///< The steps along k for each value of `outer`.
  Index steps, steps_per_split;
  /// Tiles along the shorter side are neighbours in the grid, so the longer operand is read once.
  bool rows_first;
  Divisor minor_tiles, major_tiles, batches;
  Parts<float, Groups, width> parts;
  Store store;

  /// The sum is not split at first.
  ProductTiles(GemmShape shape, const Store &store)
      : height(along_n ? shape.m : shape.n), breadth(along_n ? shape.n : shape.m),
        k_steps(ceil_div(shape.k, Depth)), steps(shape.outer * k_steps.value),
        steps_per_split(steps), rows_first(down() < across()), minor_tiles(least(down(), across())),
        major_tiles(most(down(), across())), batches(shape.batch), store(store) {}

  Index down() const { return ceil_div(height, row_span); }
  Index across() const { return ceil_div(breadth, column_span); }
  Index tiles() const { return batches.value * down() * across(); }

  struct Origin {
    Index split, batch, row, column;
  };

  SSMC_INLINE Origin locate(Index block) const {
    const auto [strip, minor] = minor_tiles.divide(block);
    const auto [product, major] = major_tiles.divide(strip);
    const auto [split, batch] = batches.divide(product);
    return {split, batch, (rows_first ? minor : major) * row_span,
            (rows_first ? major : minor) * column_span};
  }

  /// Starts what the stage will read on its way to L2.
  SSMC_INLINE void prefetch_stage(const Origin &origin) const {
    if (parts.count == 0)
      for_runs<32>(origin, [&](int, int, Index row, Index column) {
        prefetch<float>(store, origin.batch, along_n ? row : column, along_n ? column : row);
      });
  }

  /// A sum's place in shared memory. The swizzle avoids bank conflicts between runs of 8.
  static SSMC_INLINE float *staged(unsigned row, unsigned column) {
    return shared_memory<float>() + row * pitch + (column ^ ((column / 32 ^ row) % 2 * 4));
  }

  /// Stores a warp's row of 16 x 8 tiles of sums, from this corner.
  template <int Tiles>
  static SSMC_INLINE void stage(const float (&sums)[Tiles][4], int row, int column) {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const float *const pair = sums[i / 2] + i % 2 * 2;
      store_as(staged(row + lane_index() / 4, column + i / 2 * 8 + lane_index() % 4 * 2) +
                   i % 2 * 8 * pitch,
               Vector<float, 2>{pair[0], pair[1]});
    }
  }

  /// Divides among the threads those runs of a tile that start inside the result.
  template <int Width, class Visit>
  SSMC_INLINE void for_runs(const Origin &origin, Visit visit) const {
    constexpr int runs = column_span / Width;
    static_assert(runs > 0 && threads % runs == 0);
    const int column = thread_index() % runs * Width;
    const int rows = int(least<Index>(height - origin.row, row_span));
    if (origin.column + column >= breadth)
      return;
#pragma unroll 1
    for (int row = thread_index() / runs; row < rows; row += threads / runs)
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
            staged(tile_row + (along_n ? 0 : group * row_span),
                   tile_column + v + (along_n ? group * column_span : 0)));
#pragma unroll
        for (int e = 0; e < piece; ++e)
          values.at[group][v + e] = x.at[e];
      }
      if (parts.count > 0)
        parts.put(origin.split, origin.batch, row, column, values);
      else
        call<width>(store, breadth - column, origin.batch, along_n ? row : column,
                    along_n ? column : row, values.in(), Nothing{});
    });
  }
};

/// Starts a kernel that is made from ProductTiles.
template <class Kernel>
Status start_product(const Launch &launch, Kernel kernel) {
  // A split must be long enough to justify a trip through the workspace, and its steps fit an int.
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const auto wanted =
      clamp<Index>(multiprocessors * kernel.resident / kernel.tiles(), 1, kernel.steps / 16);
  kernel.steps_per_split = least<Index>(ceil_div(kernel.steps, wanted), 1 << 30);
  const Index splits = ceil_div(kernel.steps, kernel.steps_per_split);

  Workspace workspace(launch);
  if (splits > 1)
    kernel.parts = {workspace, splits, {kernel.batches.value, kernel.height, kernel.breadth}};
  SSMC_TRY(start(launch, kernel.tiles() * splits, kernel));
  return splits > 1 ? add_parts(launch, kernel.parts, kernel.store) : nullptr;
}

} // namespace ssmc::cuda
