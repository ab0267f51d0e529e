// The register tile of every matrix product: c[r][j] (+)= sum over k of x[r][k] * y[k][j].
// A step loads two vectors of y, broadcasts one x for each row, and issues 2 * Rows multiply-adds.
// NEON has no broadcast to pay for, and takes several x from the lanes of one load.
#pragma once

#include "support/cpu/prefetch.h"

namespace ssmc::cpu {

template <class T>
constexpr int tile_columns = 2 * lanes<T>;

/// Leaves registers for y and for the broadcasts.
constexpr int tile_rows = vector_registers == 32 ? 12 : 6;

// NEON's products of int16 do no more work an instruction than those of float.
#if defined(__AVX512VNNI__) || (defined(__AVX2__) && !defined(__AVX512F__))
constexpr bool multiplies_pairs = true;
#else
constexpr bool multiplies_pairs = false;
#endif

/// sum += x * y.
template <class T>
SSMC_INLINE void multiply_add(Vector<T> &sum, T x, Vector<T> y) {
  sum = fma(x, y, sum);
}

#ifdef __AVX2__
/// Each int32 operand holds two int16, and both products are added.
template <class T>
  requires same<T, int32_t>
SSMC_INLINE void multiply_add(Vector<T> &sum, T x, Vector<T> y) {
  if constexpr (vector_bytes == 64) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(broadcast(x)), "v"(y));
  } else {
    Vector<T> products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(products)
            : "x"(broadcast(x)), "x"(y));
  }
}
#endif

/// Whether the products of this type take its own instruction, which reads a subnormal as zero.
template <class In>
constexpr bool has_paired_products = false;

template <bool Paired, class T>
  requires(!Paired)
SSMC_INLINE void add_products(Vector<T> &sum, T x, Vector<T> y) {
  multiply_add(sum, x, y);
}

#ifdef __AVX512BF16__
template <>
inline constexpr bool has_paired_products<BFloat> = true;

/// Each operand holds two bfloat16, and both products are added.
template <bool Paired, class T>
  requires Paired
SSMC_INLINE void add_products(Vector<T> &sum, T x, Vector<T> y) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(broadcast(to_bits(x))), "v"(y));
}
#endif

/// One step, for an x that is contiguous across the rows.
template <int Rows, bool Wide, class T>
SSMC_INLINE void step_by_lane(const T *x, const T *y, Vector<T> (&left)[Rows],
                              Vector<T> (&right)[Rows]) {
  static_assert(Rows % lanes<T> == 0);
  const Vector<T> y_left = load(y), y_right = load(y + lanes<T>);
  SSMC_UNROLL
  for (int r = 0; r < Rows; r += lanes<T>) {
    const Vector<T> rows = load_once(x + r);
    SSMC_UNROLL
    for (int row = 0; row < lanes<T>; ++row) {
      multiply_add(left[r + row], rows[row], y_left);
      if constexpr (Wide)
        multiply_add(right[r + row], rows[row], y_right);
    }
  }
}

/// Two steps, for an x that is contiguous along them. Rows go in pairs, so that four other
/// multiply-adds lie between two that share a sum.
template <int Rows, bool Wide, class T>
SSMC_INLINE void two_steps_by_lane(const T *x, Index x_row, const T *y, Index y_depth,
                                   Vector<T> (&left)[Rows], Vector<T> (&right)[Rows]) {
  static_assert(Rows % 2 == 0);
  const Vector<T> y_left[] = {load(y), load(y + y_depth)};
  const Vector<T> y_right[] = {load(y + lanes<T>), load(y + y_depth + lanes<T>)};
  SSMC_UNROLL
  for (int r = 0; r < Rows; r += 2) {
    const Vector<T, 2> rows[] = {load_once<T, 2>(x + r * x_row),
                                 load_once<T, 2>(x + (r + 1) * x_row)};
    SSMC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int step = i / 2, row = i % 2;
      multiply_add(left[r + row], rows[row][step], y_left[step]);
      if constexpr (Wide)
        multiply_add(right[r + row], rows[row][step], y_right[step]);
    }
  }
}

/// `y` is [depth][y_depth]. If `queue` is not null, the loop also prefetches its cache lines.
/// Without `Wide`, only the first half of the columns is computed.
template <int Rows, bool Wide = true, bool Paired = false, class T>
SSMC_INLINE void multiply_tile(const T *x, Index x_row, Index x_depth, const T *y, Index depth,
                               T *c, Index c_row, bool add, PrefetchQueue *queue,
                               Index y_depth = tile_columns<T>) {
  Vector<T> left[Rows] = {}, right[Rows] = {};
  const Index *line = queue ? queue->lines + queue->next : nullptr;
  const Index *last = queue ? queue->lines + queue->end : nullptr;
  Index k = 0;
  if constexpr (multiplies_by_lane) {
    for (; x_depth == 1 && k + 1 < depth; k += 2, x += 2, y += 2 * y_depth) {
      if (line != last)
        prefetch_to_l2(__builtin_bit_cast(const void *, *line++));
      two_steps_by_lane<Rows, Wide>(x, x_row, y, y_depth, left, right);
    }
    for (; x_row == 1 && k < depth; ++k, x += x_depth, y += y_depth) {
      if (line != last && k % 2 == 0)
        prefetch_to_l2(__builtin_bit_cast(const void *, *line++));
      step_by_lane<Rows, Wide>(x, y, left, right);
    }
  }
  for (; k < depth; ++k, x += x_depth, y += y_depth) {
    if (line != last && k % 2 == 0)
      prefetch_to_l2(__builtin_bit_cast(const void *, *line++));
    const Vector<T> y_left = load(y), y_right = load(y + lanes<T>);
    SSMC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      add_products<Paired>(left[r], x[r * x_row], y_left);
      if constexpr (Wide)
        add_products<Paired>(right[r], x[r * x_row], y_right);
    }
  }
  if (queue)
    queue->next = int(line - queue->lines);
  SSMC_UNROLL
  for (int r = 0; r < Rows; ++r, c += c_row) {
    store(c, add ? left[r] + load(c) : left[r]);
    if constexpr (Wide)
      store(c + lanes<T>, add ? right[r] + load(c + lanes<T>) : right[r]);
  }
}

constexpr int small_rows = vector_registers / 4;

/// c (+)= x y in L1, in whole tiles of small_rows. `y` and `c` are row-major.
template <class T>
[[gnu::noinline]] void multiply_small(const T *x, Index x_row, Index x_depth, const T *y,
                                      Index y_row, T *c, Index c_row, Extents sizes, bool add) {
  for (Index j = 0; j < sizes.c1; j += tile_columns<T>)
    for (Index i = 0; i < sizes.c0; i += small_rows)
      multiply_tile<small_rows>(x + i * x_row, x_row, x_depth, y + j, sizes.c2, c + i * c_row + j,
                                c_row, add, nullptr, y_row);
}

} // namespace ssmc::cpu
