// out[row, k] = scale * sum over j of in[row, j] exp(-2 pi i j k / size), with the opposite sign
// for Inverse and ComplexToReal.
//
// Layout:    a batch of rows is transposed into two planes, [point][row], so that each row has a
//            SIMD lane (fft_passes.h). A real row of even size is a complex row of half the size,
//            its even samples being the real parts, with one more pass to separate their spectra.
// Ownership: a thread has whole batches of rows.
// Cost:      each value is read and written once; about 4.25 log2(size) operations for each complex
//            point, and four to five times that where Bluestein's algorithm is needed.
#pragma once

#include "fourier/cpu/fft_plan.h"

namespace ssmc::cpu {
namespace fourier {

/// Batches get fewer rows rather than take more workspace than this for each thread.
constexpr Index most_part_bytes = 16 << 20;

/// One batch of rows on its way through a transform.
template <class T>
struct Batch {
  static constexpr int width = lanes<T>;
  const Plan<T> &plan;
  int rows;
  Planes<T> data, spare;

  /// Where value i of a row belongs: complex rows alternate between the planes.
  SSMC_INLINE T *place(Index i, bool complex) const {
    return complex ? (i % 2 ? data.im : data.re) + i / 2 * rows : data.re + i * rows;
  }

  [[gnu::noinline]] void gather(const T *in, Index values, bool complex) const {
    Index i = 0;
    for (; rows == width && i + width <= values; i += width) {
      alignas(64) T square[width * width];
      transpose_padded(in + i, values, square, width, width, width);
      for (int j = 0; j < width; ++j)
        store(place(i + j, complex), load(square + j * width));
    }
    for (; i < values; ++i)
      for (int r = 0; r < rows; ++r)
        place(i, complex)[r] = in[r * values + i];
  }

  [[gnu::noinline]] void scatter(T *out, Index values, bool complex, T scale) const {
    Index i = 0;
    for (; rows == width && i + width <= values; i += width) {
      alignas(64) T square[width * width];
      for (int j = 0; j < width; ++j)
        store(square + j * width, load(place(i + j, complex)) * scale);
      transpose_padded(square, width, out + i, values, width, width);
    }
    for (; i < values; ++i)
      for (int r = 0; r < rows; ++r)
        out[r * values + i] = place(i, complex)[r] * scale;
  }

  void forward() { plan.forward(rows, data, spare); }

  void inverse() {
    data = data.swapped();
    forward();
    data = data.swapped();
  }

  void copy_point(Index from, Index to, T sign) const {
    for (int r = 0; r < rows; ++r)
      data.set(to * rows + r, {data.re[from * rows + r], sign * data.im[from * rows + r]});
  }

  /// A real row is transformed as a complex one of half the size. This turns that spectrum into
  /// twice the real row's half spectrum. `Back` converts the other way, also times two.
  template <bool Back>
  [[gnu::noinline]] void untangle() const {
    const Run run{rows};
    for (Index k = 0; k <= plan.size / 2; ++k) {
      const Complex<T> turned = times_i(plan.half_root(k));
      const Complex<T> w = Back ? conjugate(turned) : turned;
      const Planes<T> low = data + k * rows, high = data + (plan.size - k) * rows;
      SSMC_EACH (r, run) {
        const Complex<T> a = low[r], b = conjugate(high[r]);
        const Complex<T> even = a + b, odd = (b - a) * w;
        low.set(r, even + odd);
        high.set(r, conjugate(even - odd));
      }
    }
  }

  void real_to_complex(Index size, T scale, const T *in, T *out) {
    const bool packed = size % 2 == 0;
    gather(in, size, packed);
    if (!packed)
      clear(data.im, size * rows);
    forward();
    if (packed) {
      copy_point(0, plan.size, 1);
      untangle<false>();
      clear(data.im + plan.size * rows, rows);
    }
    clear(data.im, rows);
    scatter(out, size / 2 * 2 + 2, true, packed ? scale / 2 : scale);
  }

  void complex_to_real(Index size, T scale, const T *in, T *out) {
    const bool packed = size % 2 == 0;
    gather(in, size / 2 * 2 + 2, true);
    clear(data.im, rows);
    if (packed) {
      clear(data.im + plan.size * rows, rows);
      untangle<true>();
    } else {
      for (Index k = 1; k <= size / 2; ++k)
        copy_point(k, size - k, -1);
    }
    inverse();
    scatter(out, size, packed, scale);
  }

  template <FftKind Kind>
  void run(Index size, T scale, const T *in, T *out) {
    if constexpr (Kind == FftKind::RealToComplex) {
      real_to_complex(size, scale, in, out);
    } else if constexpr (Kind == FftKind::ComplexToReal) {
      complex_to_real(size, scale, in, out);
    } else {
      gather(in, 2 * size, true);
      Kind == FftKind::Forward ? forward() : inverse();
      scatter(out, 2 * size, true, scale);
    }
  }
};

/// Enough for any shape that is no larger, with its tables.
template <class T>
Index most_workspace(const Launch &launch, FftShape shape) {
  const Index points = Plan<T>::most_padded(shape.size) + 1;
  const Index plane =
      min(points * min(lanes<T>, shape.rows), max(points, most_part_bytes / Index(4 * sizeof(T))));
  return min(launch.threads, shape.rows) * 4 * whole_lines<T>(plane) * sizeof(T) +
         Plan<T>::most_table_bytes(shape.size);
}

} // namespace fourier

template <class T, FftKind Kind>
Status fft(const Launch &launch, FftShape shape, double scale, const T *in, T *out) {
  constexpr bool from_real = Kind == FftKind::RealToComplex,
                 to_real = Kind == FftKind::ComplexToReal;
  const Index size = shape.size, half_spectrum = size / 2 * 2 + 2;
  const Index in_values = from_real ? size : to_real ? half_spectrum : 2 * size;
  const Index out_values = to_real ? size : from_real ? half_spectrum : 2 * size;
  fourier::Plan<T> own_plan((from_real || to_real) && size % 2 == 0 ? size / 2 : size);
  const Index points = own_plan.padded + 1; // One more for the Nyquist bin.
  const Index fitting = fourier::most_part_bytes / Index(4 * points * sizeof(T));
  const Index rows = max(1, min(min(lanes<T>, shape.rows), fitting));
  const Index batches = ceil_div(shape.rows, rows), plane = whole_lines<T>(points * rows);
  const int parts = count_parts(launch, 4 * shape.rows * points, batches);
  const Index plane_bytes = parts * 4 * plane * sizeof(T);

  const auto *plan = fourier::KeptPlan<T>::find(launch.resources, own_plan.size);
  if (launch.measure && launch.resources && !plan &&
      !fourier::KeptPlan<T>::add(launch.resources, own_plan.size))
    return "fft: out of memory for the tables of twiddle factors";
  if (launch.covers_smaller)
    launch.measuring(fourier::most_workspace<T>(launch, shape));
  if (launch.measuring(plane_bytes + (launch.resources ? 0 : own_plan.table_bytes())))
    return nullptr;
  if (!plan) {
    own_plan.build(static_cast<char *>(launch.workspace) + plane_bytes,
                   static_cast<T *>(launch.workspace));
    plan = &own_plan;
  }

  parallel(launch, parts, [&](int part) {
    T *own = static_cast<T *>(launch.workspace) + part * 4 * plane;
    const fourier::Planes<T> data{own, own + plane};
    const Range range = share(shape.rows, part, parts, rows);
    for (Index row = range.begin; row < range.end; row += rows)
      fourier::Batch<T>{*plan, int(min(rows, range.end - row)), data, data + 2 * plane}
          .template run<Kind>(size, T(scale), in + row * in_values, out + row * out_values);
  });
  return nullptr;
}

} // namespace ssmc::cpu
