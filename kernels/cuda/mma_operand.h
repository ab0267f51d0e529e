// One operand of mma_gemm, on its way from memory through shared memory to fragments.
//
// Either operand is a set of lines (along m or n) by k. A tile is 128 lines by 32 of k, and the
// groups of an operand lie side by side in it. It keeps the layout that it has in memory, in
// chunks of 16 bytes:
//   k contiguous      128 rows of 4 chunks, chunk c of row r at c ^ (r / 2 % 4)
//   lines contiguous  32 rows of 16 chunks, chunk c of row r at c ^ (r % 8)
// so that neither copies nor ldmatrix have bank conflicts. The layout is a run-time choice. That
// costs a few predicated instructions a step, and spares compiling the kernel four times.
#pragma once

#include "cuda/grid.h"
#include "cuda/stage.h"

namespace ssmc::cuda {

struct MmaTile {
  static constexpr int lines = 128, depth = 32, elements = lines * depth;
  static constexpr int threads = 128, chunk = 8, copies = elements / chunk / threads;
};

template <class In, int Groups>
struct MmaOperand : MmaTile {
  /// The lines of each group in a tile. Three groups leave a quarter of it unused.
  static constexpr int span = lines / (Groups == 3 ? 4 : Groups);
  /// The 16-line fragments that a warp holds: half of the tile's.
  static constexpr int fragments = span * Groups / 32;

  const In *data;
  Index extent, batch, outer, group, line, k; ///< The number of lines, then strides.
  bool k_contiguous, aligned;
  Index copy_offsets[copies]; ///< From a thread's first chunk to each of its chunks.

  MmaOperand(Matrix<const In> x, GemmShape shape, Index extent, Index line, Index k)
      : data(x.data), extent(extent), batch(shape.batch > 1 ? x.batch : 0),
        outer(shape.outer > 1 ? x.outer : 0), group(Groups > 1 ? x.group : 0),
        line(extent > 1 ? line : 0), k(shape.k > 1 ? k : 0),
        k_contiguous(shape.k > 1 ? k == 1 : extent == 1 || line != 1) {
    const Index leading = k_contiguous ? this->line : this->k;
    aligned = reinterpret_cast<uintptr_t>(data) % 16 == 0 &&
              (batch | outer | group | leading) % chunk == 0;
    for (int i = 0; i < copies; ++i)
      copy_offsets[i] =
          k_contiguous ? group_of(32 * i) * group + 32 * i % span * leading : 8 * i * leading;
  }

  __host__ __device__ static constexpr int group_of(int tile_line) {
    return least(tile_line / span, Groups - 1);
  }

  /// Where the element at (tile_line, tile_k) is in a tile, for the first element of a chunk.
  template <bool KContiguous>
  static SSMC_INLINE unsigned place(unsigned tile_line, unsigned tile_k) {
    if constexpr (KContiguous)
      return tile_line * depth + (tile_k ^ (tile_line / 2 % 4 * chunk));
    else
      return tile_k * lines + (tile_line ^ (tile_k % 8 * chunk));
  }

  /// A thread's share of the copies.
  struct Cursor {
    const In *source; ///< Its first chunk of the next tile.
    int target;
    int lines_left; ///< In the operand from this tile on, up to `span`.
  };

  SSMC_INLINE int first_line() const {
    return k_contiguous ? thread_index() / 4 : thread_index() % 16 * chunk;
  }
  SSMC_INLINE int first_k() const {
    return k_contiguous ? thread_index() % 4 * chunk : thread_index() / 16;
  }

  SSMC_INLINE Cursor cursor(Index at_batch, Index at_outer, Index at_line, Index at_k) const {
    const int tile_line = first_line(), tile_k = first_k();
    return {data + at_batch * batch + at_outer * outer + group_of(tile_line) * group +
                (at_line + tile_line % span) * line + (at_k + tile_k) * k,
            int(k_contiguous ? place<true>(tile_line, tile_k) : place<false>(tile_line, tile_k)),
            int(least<Index>(extent - at_line, span))};
  }

  /// Starts to copy a tile that has `k_left` of k inside the operand. The rest becomes zero.
  SSMC_INLINE void copy(const Cursor &cursor, In *tile, int k_left) const {
    In *const target = tile + cursor.target;
    if (aligned && cursor.lines_left == span && k_left == depth) {
#pragma unroll
      for (int i = 0; i < copies; ++i)
        copy_async(target + i * threads * chunk, cursor.source + copy_offsets[i], 16);
      return;
    }
#pragma unroll 1
    for (int i = 0; i < copies; ++i) {
      const int across = cursor.lines_left - (first_line() + (k_contiguous ? 32 * i : 0)) % span;
      const int down = k_left - first_k() - (k_contiguous ? 0 : 8 * i);
      const int count = least(across, down) > 0 ? least(k_contiguous ? down : across, 8) : 0;
      const In *const source = count > 0 ? cursor.source + copy_offsets[i] : data;
      if (aligned)
        copy_async(target + i * threads * chunk, source, count * int(sizeof(In)));
      else
        store_as(target + i * threads * chunk, read(Run<chunk>{count}, source).words);
    }
  }

  /// Loads the fragments of one half of a tile's lines, for 16 of k from `tile_k`. mma wants the
  /// four 8 x 8 matrices in one order for its left operand, and in another for its right.
  template <bool Left>
  SSMC_INLINE void load(uint32_t (&x)[fragments][4], const In *tile, int half, int tile_k) const {
    const unsigned lane = unsigned(thread_index()) % warp_size, row = lane % 8;
    const unsigned low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    const unsigned at_line = half * fragments * 16 + (Left ? low : high);
    const unsigned at_k = tile_k + (Left ? high : low);
    if (k_contiguous) {
#pragma unroll
      for (int i = 0; i < fragments; ++i)
        load_matrices<false>(x[i], tile + place<true>(at_line + row, at_k) + 16 * i * depth);
    } else {
#pragma unroll
      for (int i = 0; i < fragments; ++i)
        load_matrices<true>(x[i], tile + place<false>(at_line + 16 * i, at_k + row));
    }
  }
};

} // namespace ssmc::cuda
