// c = a b, or c += a b with `keep`, without tensor cores or a library. It takes any strides and
// tests the launch's condition, so it serves in a branch and where cuBLASLt has no algorithm.
//
// Layout     Tiles of 64 lines by 16 of k pass through shared memory, as [k][line].
// Ownership  A block has 64 x 64 sums and a thread 4 x 4. It adds each tile's part to its totals
//            separately, which keeps the error of a long sum low.
// Cost       For each k, a thread reads two vectors from shared memory and does 16 multiply-adds.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

template <class T, class In, class Out>
struct PlainMatmul {
  static constexpr int side = 64, depth = 16, own = 4, pitch = side + own;
  static constexpr int threads = 256, resident = 0, shared_bytes = 2 * depth * pitch * sizeof(T);
  GemmShape shape;
  Divisor column_tiles, row_tiles;
  Matrix<const In> a, b;
  Matrix<Out> c;
  bool keep;

  /// Neighbouring threads read along whichever axis is contiguous.
  SSMC_INLINE void fetch(T *tile, const In *from, Index lines, Index line_stride, Index k,
                         Index k_stride) const {
    for (int i = thread_index(); i < side * depth; i += threads) {
      const int line = k_stride == 1 ? i / depth : i % side;
      const int step = k_stride == 1 ? i % depth : i / side;
      const bool inside = line < lines && k + step < shape.k;
      store_as<T>(tile + step * pitch + line,
                  inside ? widen(from[line * line_stride + (k + step) * k_stride]) : T(0));
    }
  }

  SSMC_INLINE void operator()(Index block) const {
    const auto [strip, column_tile] = column_tiles.divide(block);
    const auto [batch, row_tile] = row_tiles.divide(strip);
    const Index m = row_tile * side, n = column_tile * side;
    const int row = thread_index() / (side / own) * own, column = thread_index() * own % side;
    T *const left = shared_memory<T>(), *const right = left + depth * pitch;
    T totals[own][own] = {};
    for (Index k = 0; k < shape.k; k += depth) {
      sync_block();
      fetch(left, a.data + batch * a.batch + m * a.row, shape.m - m, a.row, k, a.column);
      fetch(right, b.data + batch * b.batch + n * b.column, shape.n - n, b.column, k, b.row);
      sync_block();
      T parts[own][own] = {};
#pragma unroll 4
      for (int step = 0; step < depth; ++step) {
        T x[own], y[own];
        load_vector(x, left + step * pitch + row);
        load_vector(y, right + step * pitch + column);
#pragma unroll
        for (int i = 0; i < own * own; ++i)
          parts[i / own][i % own] += x[i / own] * y[i % own];
      }
#pragma unroll
      for (int i = 0; i < own * own; ++i)
        totals[i / own][i % own] += parts[i / own][i % own];
    }
#pragma unroll
    for (int i = 0; i < own * own; ++i)
      if (const Index y = m + row + i / own, x = n + column + i % own; y < shape.m && x < shape.n) {
        Out &to = c.data[batch * c.batch + y * c.row + x * c.column];
        to = narrow<Out>(totals[i / own][i % own] + (keep ? T(widen(to)) : T(0)));
      }
  }
};

template <class T, class In, class Out>
Status plain_matmul(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
                    Matrix<Out> c, bool keep) {
  using Kernel = PlainMatmul<T, In, Out>;
  const Index columns = ceil_div(shape.n, Kernel::side), rows = ceil_div(shape.m, Kernel::side);
  return start(launch, shape.batch * rows * columns, Kernel{shape, columns, rows, a, b, c, keep});
}

} // namespace ssmc::cuda
