// One operand of mma_gemm, on its way from memory through shared memory to fragments.
//
// Either operand is a set of lines (along m or n) by k. A tile is 64 or 128 lines by 32 of k, and
// the groups of an operand lie side by side in it. It keeps the layout that it has in memory, in
// chunks of 16 bytes:
//   k contiguous      a row of 4 chunks for each line, chunk c of row r at c ^ (r / 2 % 4)
//   lines contiguous  32 rows of 8 or 16 chunks, chunk c of row r at c ^ (r % 8)
// so that neither copies nor ldmatrix have bank conflicts. The layout is a run-time choice. That
// costs a few predicated instructions a step, and spares compiling the kernel four times.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

struct MmaTile {
  static constexpr int depth = 32, element = 2, threads = 128, chunk = 8;
};

template <class In, int Groups, int Lines>
struct MmaOperand : MmaTile {
  static_assert(Lines == 64 || Lines == 128);
  static_assert(Groups >= 1 && 32 * Groups <= Lines, "a group needs at least 32 of a tile's lines");
  static constexpr int lines = Lines, bytes = lines * depth * element;
  static constexpr int copies = lines * depth / chunk / threads;
  /// Where lines are contiguous: the chunks of a row, and the rows that the block copies at once.
  static constexpr int row_chunks = lines / chunk, copied_rows = threads / row_chunks;
  /// The lines of each group in a tile. Three groups leave a quarter of it unused.
  static constexpr int span = lines / (Groups == 3 ? 4 : Groups);
  /// The 16-line fragments that a warp holds: half of the tile's.
  static constexpr int fragments = span * Groups / 32;

  const In *data;
  Index extent;                       ///< The number of lines.
  Index batch, outer, group, line, k; ///< Strides.
  bool k_contiguous, aligned;
  int last_depth;              ///< How much of k the last tile along it has.
  Index next_tile, next_outer; ///< From a tile to the next, and from the last along k.
  Index copy_offsets[copies];  ///< From a thread's first chunk to each of its chunks.

  /// `x` is the product's left operand, or otherwise its right.
  MmaOperand(Matrix<const In> x, GemmShape shape, bool left)
      : MmaOperand(x, shape, left ? shape.m : shape.n, left ? x.row : x.column,
                   left ? x.column : x.row) {}

  MmaOperand(Matrix<const In> x, GemmShape shape, Index extent, Index line_stride, Index k_stride)
      : data(x.data), extent(extent), batch(shape.batch > 1 ? x.batch : 0),
        outer(shape.outer > 1 ? x.outer : 0), group(Groups > 1 ? x.group : 0),
        line(extent > 1 ? line_stride : 0), k(shape.k > 1 ? k_stride : 0),
        k_contiguous(shape.k > 1 ? k == 1 : line != 1), last_depth(int((shape.k - 1) % depth) + 1),
        next_tile(depth * k), next_outer(outer - (shape.k - last_depth) * k) {
    const Index leading = k_contiguous ? line : k;
    aligned = reinterpret_cast<uintptr_t>(data) % 16 == 0 &&
              (batch | outer | group | leading) % chunk == 0;
    for (int i = 0; i < copies; ++i)
      copy_offsets[i] = k_contiguous ? group_of(32 * i) * group + 32 * i % span * leading
                                     : copied_rows * i * leading;
  }

  __host__ __device__ static constexpr int group_of(int tile_line) {
    return least(tile_line / span, Groups - 1);
  }

  /// The byte in a tile at which the chunk that starts at (tile_line, tile_k) lies.
  template <bool KContiguous>
  static SSMC_INLINE unsigned place(unsigned tile_line, unsigned tile_k) {
    if constexpr (KContiguous)
      return element * (tile_line * depth + (tile_k ^ (tile_line / 2 % 4 * chunk)));
    else
      return element * (tile_k * lines + (tile_line ^ (tile_k % 8 * chunk)));
  }

  /// A thread's share of the copies.
  struct Cursor {
    const In *source; ///< Its first chunk of the next tile.
    unsigned target;
    /// One byte for each chunk says how many of its bytes are in bounds, so edges need no branch.
    uint32_t sizes, last_sizes;
  };

  SSMC_INLINE Cursor cursor(Index at_batch, Index at_outer, Index at_line, Index at_k) const {
    const int thread = thread_index();
    const int tile_line = k_contiguous ? thread / 4 : thread % row_chunks * chunk;
    const int tile_k = k_contiguous ? thread % 4 * chunk : thread / row_chunks;
    const int height = int(least<Index>(extent - at_line, span));
    const auto sizes = [&](int tile_depth) {
      uint32_t packed = 0;
#pragma unroll
      for (int i = 0; i < copies; ++i) {
        const int my_line = tile_line + (k_contiguous ? 32 * i : 0);
        const int lines_left = height - my_line % span;
        const int k_left = tile_depth - tile_k - (k_contiguous ? 0 : copied_rows * i);
        if (my_line < span * Groups && least(lines_left, k_left) > 0)
          packed |= uint32_t(least(k_contiguous ? k_left : lines_left, chunk) * element) << 8 * i;
      }
      return packed;
    };
    return {data + at_batch * batch + at_outer * outer + group_of(tile_line) * group +
                (at_line + tile_line % span) * line + (at_k + tile_k) * k,
            k_contiguous ? place<true>(tile_line, tile_k) : place<false>(tile_line, tile_k),
            sizes(depth), sizes(last_depth)};
  }

  /// Starts to copy the next tile, with zeros outside the operand, or all zeros if it is not
  /// `wanted`. Without 16-byte alignment there is no cp.async, and the copy goes through registers.
  template <bool KnownAligned>
  SSMC_INLINE void copy(Cursor &cursor, char *tile, bool wanted, bool last) const {
    const uint32_t sizes = !wanted ? 0 : last ? cursor.last_sizes : cursor.sizes;
    const auto size = [&](int i) { return int(sizes >> 8 * i & 0xffU); };
    const auto target = [&](int i) { return tile + cursor.target + i * threads * 16; };
    if (KnownAligned || aligned) {
#pragma unroll
      for (int i = 0; i < copies; ++i)
        copy_async(target(i), cursor.source + copy_offsets[i], size(i));
    } else {
      Gathered<In, chunk> gathered[copies];
#pragma unroll
      for (int i = 0; i < copies; ++i)
        gathered[i] = read(Run<chunk>{size(i) / element}, cursor.source + copy_offsets[i], 1);
#pragma unroll
      for (int i = 0; i < copies; ++i)
        store_vector(reinterpret_cast<In *>(target(i)), gathered[i].elements);
    }
    cursor.source += last ? next_outer : next_tile;
  }

  /// Loads the fragments of one half of a tile's lines, for 16 of k from `tile_k`. mma wants the
  /// four 8 x 8 matrices in one order for its left operand, and in another for its right.
  template <bool Left>
  SSMC_INLINE void load(uint32_t (&x)[fragments][4], const char *tile, int half, int tile_k) const {
    const unsigned lane = unsigned(thread_index()) % warp_size, row = lane % 8;
    const unsigned low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    const unsigned at_line = half * fragments * 16 + (Left ? low : high), at_k = Left ? high : low;
    if (k_contiguous) {
#pragma unroll
      for (int i = 0; i < fragments; ++i)
        load_matrices<false>(x[i], tile + place<true>(at_line + row, tile_k + at_k) +
                                       16 * i * depth * element);
    } else {
#pragma unroll
      for (int i = 0; i < fragments; ++i)
        load_matrices<true>(x[i], tile + place<false>(at_line + 16 * i, at_k + row) +
                                      tile_k * lines * element);
    }
  }
};

} // namespace ssmc::cuda
