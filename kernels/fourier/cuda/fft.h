// fft: out = scale * the discrete Fourier transform of each row of in, by cuFFT.
//
// Layout     Contiguous rows, complex values interleaved. Rows pass through the workspace where
//            cuFFT could not use them as they are: when they are not aligned to a complex value,
//            and as the input of ComplexToReal, which it would destroy.
// Ownership  Up to cuFFT, on as many rows at a time as fit the workspace's budget.
// Cost       That of cuFFT, and one more pass over the data for a copy or a scale other than 1.
#pragma once

#include "fourier/cuda/library_fft.h"
#include "pointwise/cuda/map.h"

namespace ssmc::cuda {

/// Scales rows of `length` numbers, and makes the numbers at two positions zero.
template <class T>
struct ScaleRows {
  static constexpr int width = 16 / sizeof(T);
  const T *from;
  T *to;
  Index from_pitch, to_pitch;
  T scale;
  Index zeros[2] = {-1, -1};

  SSMC_INLINE void operator()(Run<width> run, Index, Index row, Index i, Nothing, Nothing) const {
    const auto x = read(run, from + row * from_pitch + i);
    auto y = write(run, to + row * to_pitch + i);
    SSMC_EACH (v, run) {
      y.set(v, i + v == zeros[0] || i + v == zeros[1] ? 0 : x[v] * scale);
    }
    y.finish();
  }
};

/// The real-to-complex transform of length 1.
template <class T>
struct ToComplex {
  static constexpr int width = 1;
  const T *from;
  T *to;
  T scale;

  SSMC_INLINE void operator()(Run<width>, Index, Index, Index i, Nothing, Nothing) const {
    to[2 * i] = from[i] * scale;
    to[2 * i + 1] = 0;
  }
};

template <class T, FftKind Kind>
Status fft(const Launch &launch, FftShape shape, double scale, const T *in, T *out) {
  constexpr bool from_real = Kind == FftKind::RealToComplex;
  constexpr bool to_real = Kind == FftKind::ComplexToReal;
  const Index spectrum = 2 * (from_real || to_real ? shape.size / 2 + 1 : shape.size);
  const Index in_pitch = from_real ? shape.size : spectrum;
  const Index out_pitch = to_real ? shape.size : spectrum;
  if (shape.size == 1) {
    if constexpr (from_real)
      return map(launch, {1, 1, shape.rows}, ToComplex<T>{in, out, T(scale)});
    else
      return map(launch, {1, shape.rows, out_pitch},
                 ScaleRows<T>{in, out, in_pitch, out_pitch, T(scale)});
  }

  // Measuring cannot see the pointers, so it allows for both copies. An even number of rows keeps
  // each piece as aligned as the first.
  const Index fit = launch.budget / ((in_pitch + out_pitch) * Index(sizeof(T)));
  const Index piece = least(most<Index>(fit / 2 * 2, 2), shape.rows);
  Workspace workspace(launch);
  T *const in_copy = workspace.take<T>(piece * in_pitch);
  T *const out_copy = workspace.take<T>(piece * out_pitch);
  const auto aligned = [](const T *p) {
    return reinterpret_cast<uintptr_t>(p) % (2 * sizeof(T)) == 0;
  };
  const bool copy_in = launch.measure || to_real || !aligned(in), copy_out = !aligned(out);
  const T late_scale = copy_in ? 1 : T(scale);

  for (Index done = 0; done < shape.rows; done += piece) {
    const Index rows = least(piece, shape.rows - done);
    const T *const from = in + done * in_pitch;
    T *const to = out + done * out_pitch, *const result = copy_out ? out_copy : to;
    if (copy_in) {
      ScaleRows<T> copy{from, in_copy, in_pitch, in_pitch, T(scale)};
      if (to_real) {
        copy.zeros[0] = 1;
        copy.zeros[1] = shape.size % 2 == 0 ? shape.size + 1 : -1;
      }
      SSMC_TRY(map(launch, {1, rows, in_pitch}, copy));
    }
    SSMC_TRY(
        library_fft<Kind>(launch, workspace, {rows, shape.size}, copy_in ? in_copy : from, result));
    if (copy_out || late_scale != 1)
      SSMC_TRY(map(launch, {1, 1, rows * out_pitch}, ScaleRows<T>{result, to, 0, 0, late_scale}));
  }
  return nullptr;
}

} // namespace ssmc::cuda
