// A warp's matrix products on 16-bit matrices in shared memory, in the layouts of mma.m16n8k16.
// In a 16 x 8 tile of sums, a lane has columns 2 (lane % 4) and the next, of row lane / 4 in its
// first two values and of the row eight below in the others.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

/// Loads operands from a `Matrix` whose `place(row, column)` is an element's address.
template <class Matrix>
struct FragmentLoads { // NOLINT(bugprone-crtp-constructor-accessibility): shared memory is not
                       // constructed
  /// The left operand: 16 x 16 values from this corner, or their transpose.
  template <bool Transposed = false>
  SSMC_INLINE void left(uint32_t (&x)[4], int row, int column) const {
    load<Transposed, !Transposed>(x, row, column);
  }

  /// Two right operands, side by side. The matrix is [depth][column], unless `Transposed`.
  template <bool Transposed = false>
  SSMC_INLINE void right(uint32_t (&x)[4], int row, int column) const {
    load<!Transposed, !Transposed>(x, row, column);
  }

private:
  /// Loads the four 8 x 8 quarters column by column with `DownFirst`, and otherwise row by row.
  template <bool Transposed, bool DownFirst>
  SSMC_INLINE void load(uint32_t (&x)[4], int row, int column) const {
    const int first = lane_index() / 8 % 2 * 8, second = lane_index() / 16 * 8;
    load_matrices<Transposed>(x, static_cast<const Matrix *>(this)->place(
                                     row + lane_index() % 8 + (DownFirst ? first : second),
                                     column + (DownFirst ? second : first)));
  }
};

/// The padding keeps the eight rows of an ldmatrix in different banks.
template <class T, int Rows, int Columns>
struct alignas(16) SharedMatrix : FragmentLoads<SharedMatrix<T, Rows, Columns>> {
  using Element = T;
  T at[Rows][Columns + 8];

  SSMC_INLINE const T *place(int row, int column) const { return &at[row][column]; }

  /// Stores a warp's tiles of sums, side by side from this corner.
  template <int Tiles>
  SSMC_INLINE void put(const float (&sums)[Tiles][4], int row, int column) {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i)
      put_pair(row + lane_index() / 4 + i % 2 * 8, column + i / 2 * 8 + lane_index() % 4 * 2,
               sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
  }

  SSMC_INLINE void put_pair(int row, int column, float first, float second) {
    if constexpr (is_half<T>)
      store_as(&at[row][column], round_pair<is_bfloat<T>>(first, second));
    else
      store_as(&at[row][column], Complex<float>{first, second});
  }

  /// Stores eight values in a row, times `factor` and rounded to 16 bits.
  SSMC_INLINE void put_run(int row, int column, const float (&x)[8], float factor) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words[i] = round_pair<is_bfloat<T>>(x[2 * i] * factor, x[2 * i + 1] * factor);
    store_vector(reinterpret_cast<uint32_t *>(&at[row][column]), words);
  }
};

/// sums += a b, for a 16 x 16 left operand and the 16 rows of `b` from this corner.
/// With `Transposed`, `b` holds the transpose of that operand.
template <bool Transposed = false, int Tiles, class Matrix>
SSMC_INLINE void multiply(float (&sums)[Tiles][4], const uint32_t (&a)[4], const Matrix &b, int row,
                          int column) {
  using T = typename Matrix::Element;
#pragma unroll
  for (int j = 0; j < Tiles; j += 2) {
    uint32_t x[4];
    b.template right<Transposed>(x, Transposed ? column + 8 * j : row,
                                 Transposed ? row : column + 8 * j);
    mma<is_bfloat<T>>(sums[j], a, x[0], x[1]);
    mma<is_bfloat<T>>(sums[j + 1], a, x[2], x[3]);
  }
}

/// sums += a b, for the 16 rows of `a` from `row` and the columns of `b` from `column`.
template <int Tiles, class T, int Rows, int Depth, int Columns>
SSMC_INLINE void multiply(float (&sums)[Tiles][4], const SharedMatrix<T, Rows, Depth> &a, int row,
                          const SharedMatrix<T, Depth, Columns> &b, int column) {
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    uint32_t x[4];
    a.left(x, row, k);
    multiply(sums, x, b, k, column);
  }
}

/// Starts to copy a matrix of `rows` by `columns` into the first `Height` rows of `to`, cropped or
/// padded with zeros to fit. Rows that are not aligned to 16 bytes go through registers.
template <int Height, int Threads = 256, class In, int Rows, int Columns>
SSMC_INLINE void fill(SharedMatrix<In, Rows, Columns> &to, const In *from, Index stride, Index rows,
                      Index columns) {
  constexpr int chunk = 16 / sizeof(In), across = Columns / chunk;
  const int thread = not_hoisted(thread_index()), column = thread % across * chunk,
            count = int(least<Index>(columns - column, chunk));
#pragma unroll 2
  for (int row = thread / across; row < Height; row += Threads / across) {
    const In *piece = from + row * stride + column;
    if (row < rows && count > 0 && is_aligned<chunk>(piece)) {
      copy_async(&to.at[row][column], piece, count * int(sizeof(In)));
      continue;
    }
    Packed<In, chunk> packed{};
#pragma unroll
    for (int v = 0; v < chunk; ++v)
      if (row < rows && v < count)
        packed.put(v, piece[v]);
    store_as(&to.at[row][column], packed.words);
  }
}

} // namespace ssmc::cuda
