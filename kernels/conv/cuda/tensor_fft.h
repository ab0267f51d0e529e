// The transform behind tensor_conv: M = 64 R complex points as two matrix products, in float16 with
// float sums. As in chip_fft.h, point j is a[j] + i a[j + M], and bin k is the sum over j of
// x[j] w^(j (k - 1/4)) with w = exp(-2 pi i / M), so a product of spectra is a convolution that
// wraps around with a minus sign. With j = 64 r + c and k = p + R q,
//   X[p][q] = sum_c (w^(c (p - 1/4)) sum_r Down[p][r] x[r][c]) Across[c][q].
// Both matrices are unitary, so no value exceeds the norm of the row, and float16 cannot overflow.
//
// A warp has 16 rows of the points, in the layout of a product's sums. That is also the layout of a
// left operand, so the product with Across needs no exchange.
#pragma once

#include "product/cuda/fragments.h"

namespace ssmc::cuda {

template <int Log2Points>
class TensorFft {
public:
  static constexpr int points = 1 << Log2Points, columns = 64, rows = points / columns;
  static constexpr int warps = rows / 16, threads = warps * warp_size;
  /// The square root of M, which the inverse of a product of two unitary transforms lacks.
  static constexpr float product_gain =
      float(1 << Log2Points / 2) * (Log2Points % 2 ? 1.41421356237309505F : 1.0F);

  template <int Rows, int Columns>
  struct Parts {
    SharedMatrix<Half, Rows, Columns> re, im;
  };
  using Matrix = Parts<rows, columns>;
  struct Tables {
    Parts<rows, rows> down;
    Parts<columns, columns> across;
  };

  /// A thread's points.
  struct Points {
    static constexpr int count = columns / 2;
    float re[count / 4][4], im[count / 4][4];

    SSMC_INLINE float &part(int i, bool imaginary) { return (imaginary ? im : re)[i / 4][i % 4]; }
    SSMC_INLINE Complex<float> operator[](int i) const {
      return {re[i / 4][i % 4], im[i / 4][i % 4]};
    }
    /// Replaces each point by `change(i, point)`.
    template <class Change>
    SSMC_INLINE void update(Change change) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const Complex<float> z = change(i, (*this)[i]);
        part(i, false) = z.re;
        part(i, true) = z.im;
      }
    }
  };

  /// A thread's points in float16, laid out as the left operands of `mma`.
  struct Rounded {
    uint32_t re[Points::count / 8][4], im[Points::count / 8][4];

    SSMC_INLINE explicit Rounded(const Points &x) {
#pragma unroll
      for (int i = 0; i < Points::count; i += 2) {
        re[i / 8][i / 2 % 4] = round_pair<false>(x[i].re, x[i + 1].re);
        im[i / 8][i / 2 % 4] = round_pair<false>(x[i].im, x[i + 1].im);
      }
    }
  };

  /// Before a transform, point i of a thread is number first_sample() + sample(i).
  static SSMC_INLINE int first_sample() { return top_row() * columns + lane_index() % 4 * 2; }
  static constexpr SSMC_INLINE int sample(int i) {
    return i / 2 % 2 * 8 * columns + i / 4 * 8 + i % 2;
  }

  /// The tables are ready after the next barrier.
  SSMC_INLINE TensorFft(Tables &tables, Matrix &matrix) : tables(tables), matrix(matrix) {
    tabulate(tables.down, [](int p, int r) { return root(r * (4 * p - 1), 4 * rows); });
    tabulate(tables.across, [](int c, int q) { return root(c * q, columns); });
  }

  /// With `real`, the points' imaginary parts are zero. No thread may still be reading the matrix.
  SSMC_INLINE void forward(Points &x, bool real) const {
    share(x, real);
    down<false>(x, real, false);
    twist<false>(x);
    across<false>(x);
  }

  /// With `real`, the imaginary parts of the result are not computed.
  SSMC_INLINE void inverse(Points &x, bool real) const {
    across<true>(x);
    twist<true>(x);
    sync_block();
    share(x, false);
    down<true>(x, false, real);
  }

private:
  static SSMC_INLINE int top_row() { return warp_index() * 16 + lane_index() / 4; }

  /// exp(-2 pi i n / period), for a period that is a power of two.
  static SSMC_INLINE Complex<float> root(int n, int period) {
    Complex<float> z;
    sincospif(float(n & (period - 1)) * (-2.0F / float(period)), &z.im, &z.re);
    return z;
  }

  template <int Side, class Entry>
  static SSMC_INLINE void tabulate(Parts<Side, Side> &table, Entry entry) {
    const float unit = rsqrt(float(Side));
#pragma unroll 1
    for (int i = 2 * thread_index(); i < Side * Side; i += 2 * threads) {
      const Complex<float> a = entry(i / Side, i % Side), b = entry(i / Side, i % Side + 1);
      table.re.put_pair(i / Side, i % Side, a.re * unit, b.re * unit);
      table.im.put_pair(i / Side, i % Side, a.im * unit, b.im * unit);
    }
  }

  static SSMC_INLINE void negate(uint32_t (&halves)[4]) {
#pragma unroll
    for (uint32_t &pair : halves)
      pair ^= 0x80008000U;
  }

  /// x += (re + i im) b, for the 16 rows of `b` from `depth`. With `Conjugate`, conj(b).
  template <bool Conjugate, int Rows>
  static SSMC_INLINE void accumulate(Points &x, const uint32_t (&re)[4], const uint32_t (&im)[4],
                                     const Parts<Rows, columns> &b, int depth, bool real_b,
                                     bool real_x) {
#pragma unroll
    for (int j = 0; j < columns / 8; j += 2) {
      uint32_t f[4] = {};
      const auto add = [&](float (&sums)[columns / 8][4], const uint32_t (&a)[4]) {
        mma<false>(sums[j], a, f[0], f[1]);
        mma<false>(sums[j + 1], a, f[2], f[3]);
      };
      b.re.right(f, depth, 8 * j);
      add(x.re, re);
      if (!real_x)
        add(x.im, im);
      if (real_b)
        continue;
      b.im.right(f, depth, 8 * j);
      if (Conjugate)
        add(x.re, im);
      else if (!real_x)
        add(x.im, re);
      negate(f);
      if (Conjugate)
        add(x.im, re);
      else
        add(x.re, im);
    }
  }

  SSMC_INLINE void share(const Points &x, bool real) const {
    matrix.re.put(x.re, warp_index() * 16, 0);
    if (!real)
      matrix.im.put(x.im, warp_index() * 16, 0);
    sync_block();
  }

  /// x = Down matrix, or with its conjugate transpose.
  template <bool Inverse>
  SSMC_INLINE void down(Points &x, bool real_matrix, bool real_x) const {
    x = {};
#pragma unroll 1
    for (int depth = 0; depth < rows; depth += 16) {
      const int own = warp_index() * 16, row = Inverse ? depth : own,
                column = Inverse ? own : depth;
      uint32_t re[4], im[4];
      tables.down.re.template left<Inverse>(re, row, column);
      tables.down.im.template left<Inverse>(im, row, column);
      if (Inverse)
        negate(im);
      accumulate<false>(x, re, im, matrix, depth, real_matrix, real_x);
    }
  }

  /// x = x Across, or with its conjugate: it is symmetric.
  template <bool Inverse>
  SSMC_INLINE void across(Points &x) const {
    const Rounded a(x);
    x = {};
#pragma unroll
    for (int k = 0; k < columns / 16; ++k)
      accumulate<Inverse>(x, a.re[k], a.im[k], tables.across, 16 * k, false, false);
  }

  /// Multiplies by w^(c (p - 1/4)), which each thread advances along its two rows.
  template <bool Inverse>
  static SSMC_INLINE void twist(Points &x) {
    const int row = not_hoisted(top_row());
    Complex<float> factors[4], steps[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int rate = (4 * (row + i / 2 * 8) - 1) * (Inverse ? -1 : 1);
      factors[i] = root(rate * (lane_index() % 4 * 2 + i % 2), 4 * points);
      steps[i / 2] = root(rate * 8, 4 * points);
    }
    x.update([&](int i, Complex<float> z) {
      const Complex<float> factor = factors[i % 4];
      factors[i % 4] = factor * steps[i / 2 % 2];
      return z * factor;
    });
  }

  Tables &tables;
  Matrix &matrix;
};

} // namespace ssmc::cuda
