// The same as gemm, for the few rows of one step of a loop. Those use each weight too seldom to
// repay packing it, so both operands are read where they lie.
//
// Layout:    y is contiguous along the columns. A block of the result stays in L1, while the
//            weights stream past it a few of their rows at a time.
// Ownership: a thread has a contiguous range of (batch, block of columns).
// Cost:      y is read once for every `most_rows` rows, and that bounds the time for under four.
//
// The smallest steps go to small_gemm.h instead.
#pragma once

#include "product/cpu/small_gemm.h"

namespace ssmc::cpu {
namespace product::thin {

constexpr Index most_rows = 16, block_values = 6144;
/// The register tile.
constexpr int tall = vector_registers / 8, wide = 4;

/// c (+)= x y, over a part of the sum.
template <class T>
struct Chunk {
  const T *x, *y;
  Index x_row, x_depth, y_depth, depth;
  T *c;
  Index c_row;
  bool add;
};

template <int Rows, int Vectors, class T>
SSMC_INLINE void multiply_tile(const Chunk<T> &chunk, Index row, Index column) {
  const T *x = chunk.x + row * chunk.x_row, *y = chunk.y + column;
  Vector<T> sums[Rows * Vectors] = {};
  for (Index k = 0; k < chunk.depth; ++k, x += chunk.x_depth, y += chunk.y_depth) {
    SSMC_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      Vector<T> weights = load(y + j * lanes<T>);
#ifdef __x86_64__
      __asm__("" : "+v"(weights)); // Or GCC loads them again for each row.
#endif
      SSMC_UNROLL
      for (int r = 0; r < Rows; ++r)
        sums[r * Vectors + j] = fma(x[r * chunk.x_row], weights, sums[r * Vectors + j]);
    }
  }
  SSMC_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    T *c = chunk.c + (row + i / Vectors) * chunk.c_row + column + i % Vectors * lanes<T>;
    store(c, chunk.add ? sums[i] + load(c) : sums[i]);
  }
}

/// Takes the largest tiles that fit, and halves them for the rest. The columns are whole vectors.
template <int Rows, int Vectors, class T>
[[gnu::noinline]] void multiply(const Chunk<T> &given, Range rows, Range columns) {
  const Chunk<T> chunk = given;
  constexpr int width = Vectors * lanes<T>;
  const Index last_row = rows.end - rows.size() % Rows;
  const Index last_column = columns.end - columns.size() % width;
  for (Index column = columns.begin; column < last_column; column += width)
    for (Index row = rows.begin; row < last_row; row += Rows)
      multiply_tile<Rows, Vectors>(chunk, row, column);
  if constexpr (Rows > 1)
    if (last_row < rows.end)
      multiply<Rows / 2, Vectors>(chunk, {last_row, rows.end}, {columns.begin, last_column});
  if constexpr (Vectors > 1)
    if (last_column < columns.end)
      multiply<Rows, Vectors / 2>(chunk, rows, {last_column, columns.end});
}

/// For a product that has less than a vector of columns.
template <class T>
[[gnu::noinline]] void multiply_elements(const Chunk<T> &chunk, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row)
    for (Index column = 0; column < columns; ++column) {
      T &c = chunk.c[row * chunk.c_row + column], sum = 0;
      for (Index k = 0; k < chunk.depth; ++k)
        sum = fma(chunk.x[row * chunk.x_row + k * chunk.x_depth],
                  chunk.y[k * chunk.y_depth + column], sum);
      c = chunk.add ? sum + c : sum;
    }
}

/// Computes and stores a block. If it is narrower than a vector, the columns before it fill that.
template <class T>
[[gnu::noinline]] void finish_block(const Oriented<T, T> &p, const Block &block, T *values) {
  const Index groups = p.x.groups * p.y.groups, pitch = max(block.columns.size(), lanes<T>);
  const Index first = max(0, block.columns.end - pitch);
  // Each long row of the weights is a stream of its own, and the prefetcher follows only a few.
  const Index chunk_depth = p.y.depth * Index(sizeof(T)) <= 2048 ? 128 : 16;
  for (Index g = 0; g < groups; ++g) {
    const T *x = p.x.data + block.batch * p.x.batch + g * p.x.group + block.rows.begin * p.x.side;
    const T *y = p.y.data + block.batch * p.y.batch + g * p.y.group + first;
    for (Index done = 0; done < p.sum; done += p.x.k, x += p.x.outer, y += p.y.outer)
      for (Index k = 0; k < p.x.k; k += chunk_depth) {
        const Chunk<T> chunk{x + k * p.x.depth,  y + k * p.y.depth, p.x.side,
                             p.x.depth,          p.y.depth,         min(chunk_depth, p.x.k - k),
                             values + g * pitch, groups * pitch,    done + k > 0};
        if (p.columns < lanes<T>)
          multiply_elements(chunk, block.rows.size(), p.columns);
        else
          multiply<tall, wide>(chunk, {0, block.rows.size()}, {0, pitch});
      }
  }
  p.epilogue.store(p.epilogue.stage, block, values + block.columns.begin - first, pitch);
}

template <class T>
Status run(const Launch &launch, const Oriented<T, T> &p) {
  constexpr Index width = wide * lanes<T>;
  const Index groups = p.x.groups * p.y.groups, tiles = ceil_div(p.columns, width);
  const Index work = p.batch * max(p.rows, 4) * groups * p.columns * p.sum / products_per_element;
  const int parts = count_parts(launch, work, p.batch * tiles);
  if (launch.measuring(parts * block_values * sizeof(T)))
    return nullptr;
  const Index most_tiles = block_values / width / groups / min(p.rows, most_rows);
  parallel(launch, parts, [&](int part) {
    T *const values = static_cast<T *>(launch.workspace) + part * block_values;
    const Range own = share(p.batch * tiles, part, parts);
    for (Index item = own.begin, count = 0; item < own.end; item += count) {
      const Index batch = item / tiles, tile = item % tiles;
      count = min(most_tiles, min(own.end - item, tiles - tile));
      const Index end = min((tile + count) * width, p.columns), whole = end - end % lanes<T>;
      const Range pieces[] = {{tile * width, whole}, {whole, end}};
      for (Index row = 0; row < p.rows; row += most_rows)
        for (const Range columns : pieces)
          if (columns.size() > 0)
            finish_block(p, {batch, {row, min(row + most_rows, p.rows)}, columns}, values);
    }
  });
  return nullptr;
}

template <int Groups, class T, class Store>
SSMC_INLINE Status run(const Launch &launch, const Oriented<T, T> &p, const Store &store,
                       bool is_small) {
  static_assert(Groups * most_rows * wide * lanes<T> <= block_values);
  if (!is_small || launch.measure)
    return run(launch, Oriented<T, T>(p)); // The copy lets the small case keep `p` in registers.
  small::run(p, store);
  return nullptr;
}

} // namespace product::thin

template <class T, int Groups, class Store>
SSMC_INLINE Status thin_gemm(const Launch &launch, GemmShape shape, Matrix<const T> a,
                             Matrix<const T> b, const Store &store) {
  const auto p = product::oriented<T, Groups>(shape, a, b, store);
  return product::thin::run<Groups>(launch, p, store, product::small::suits(p));
}

} // namespace ssmc::cpu
