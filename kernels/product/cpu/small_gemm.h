// thin_gemm for a step so small that setting up a launch would take as long as the step: one row by
// weights that fit L2, or a few rows by weights that fit L1.
//
// Layout:    the groups of y lie side by side, so that a row of the result is one line of sums. The
//            sum is taken in short chunks, whose chains of multiply-adds overlap and stay accurate.
// Ownership: one thread has everything.
// Cost:      y is read once for each row. Nothing is divided and nothing is packed.
#pragma once

#include "product/cpu/oriented.h"
#include "support/cpu/interleaved.h"

namespace ssmc::cpu::product::small {

constexpr Index most_values = 2048, chunk_depth = 16, l1_bytes = 24 << 10, l2_bytes = 512 << 10;

/// It depends on the whole problem and not on a thread's part, so that equal rows give equal bits.
template <class T>
SSMC_INLINE bool suits(const Oriented<T, T> &p) {
  constexpr Index few_rows = 4;
  const Index width = p.y.groups * p.columns, bytes = width * p.sum * Index(sizeof(T));
  return p.x.groups == 1 && (p.y.groups == 1 || p.y.group == p.columns) && p.sum == p.x.k &&
         width >= lanes<T> && width <= most_values && p.rows <= few_rows &&
         (p.rows == 1 ? p.batch * bytes < l2_bytes
                      : bytes <= l1_bytes && p.batch * bytes < l2_bytes / few_rows);
}

/// The operands of one row's product.
template <class T>
struct Row {
  const T *x, *y;
  Index x_depth, y_depth;
};

/// Computes `Vectors` vectors of sums from `column` on, over a range of the summed index. A narrow
/// tile sums its even and odd terms apart, since it has too few sums to hide their latency.
template <int Vectors, class T>
SSMC_INLINE void multiply_tile(Row<T> row, Range sum, Index column, T *sums) {
  constexpr int ways = Vectors <= 4 ? 2 : 1;
  const T *x = row.x + sum.begin * row.x_depth, *y = row.y + sum.begin * row.y_depth + column;
  for (Index k = sum.begin; k < sum.end; k += ways * chunk_depth) {
    Vector<T> tile[ways * Vectors] = {};
    const auto add_term = [&](int way) __attribute__((always_inline)) {
      SSMC_UNROLL
      for (int j = 0; j < Vectors; ++j)
        tile[way * Vectors + j] = fma(*x, load(y + j * lanes<T>), tile[way * Vectors + j]);
      x += row.x_depth;
      y += row.y_depth;
    };
    Index left = min(ways * chunk_depth, sum.end - k);
    __asm__("" : "+r"(left)); // Or GCC writes the loop out for each count.
    for (; left >= ways; left -= ways) {
      add_term(0);
      if constexpr (ways == 2)
        add_term(1);
    }
    if (ways == 2 && left > 0)
      add_term(0);
    SSMC_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const Vector<T> total = ways == 2 ? tile[j] + tile[(ways - 1) * Vectors + j] : tile[j];
      store(sums + j * lanes<T>, k > 0 ? total + load(sums + j * lanes<T>) : total);
    }
  }
}

/// Takes the largest tiles that fit the whole vectors of `columns`, and smaller ones for the rest.
template <int Vectors, class T>
SSMC_INLINE void multiply_columns(Row<T> row, Range sum, Range columns, T *sums) {
  for (; columns.size() >= Vectors * lanes<T>; columns.begin += Vectors * lanes<T>)
    multiply_tile<Vectors>(row, sum, columns.begin, sums + columns.begin);
  if constexpr (Vectors > 1)
    if (columns.size() >= lanes<T>)
      multiply_columns<Vectors == 12 ? 4 : Vectors / 2>(row, sum, columns, sums);
}

/// sums = x y, for at least a vector of columns.
template <class T>
[[gnu::noinline]] void multiply_row(const T *x, Index x_depth, const T *y, Index y_depth,
                                    Index depth, T *sums, Index width) {
  const Row<T> row{x, y, x_depth, y_depth};
  // Each long row of the weights is a stream of its own, and the prefetcher follows only a few.
  const Index step = width * depth * Index(sizeof(T)) <= l1_bytes ? depth : chunk_depth;
  for (Index k = 0; k < depth; k += step)
    multiply_columns<12>(row, {k, min(k + step, depth)}, {0, width}, sums);
  if (width % lanes<T> != 0) // The last vector overlaps the one before it.
    multiply_tile<1>(row, {0, depth}, width - lanes<T>, sums + width - lanes<T>);
}

template <class T, class Store>
SSMC_INLINE void run(const Oriented<T, T> &p, const Store &stage) {
  alignas(64) T sums[most_values];
  for (Index batch = 0; batch < p.batch; ++batch)
    for (Index row = 0; row < p.rows; ++row) {
      multiply_row(p.x.data + batch * p.x.batch + row * p.x.side, p.x.depth,
                   p.y.data + batch * p.y.batch, p.y.depth, p.sum, sums, p.y.groups * p.columns);
      const Index done = take_interleaved<T>(stage, p.columns, batch, Store::inner == 2 ? row : 0,
                                             Store::inner == 2 ? 0 : row, {sums, p.columns});
      if (done < p.columns)
        p.epilogue.store(&stage, {batch, {row, row + 1}, {done, p.columns}}, sums + done,
                         p.columns);
    }
}

} // namespace ssmc::cpu::product::small
