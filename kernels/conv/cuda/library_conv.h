// library_conv: the convolutions of conv_roles.h through cuFFT, for what long_conv cannot hold.
//
// Layout     Padded rows and their half spectra lie in the workspace, as [batch][channel][time].
//            Rows always start at time 0 there, and the result is rotated by the offset.
// Ownership  The host loops over pieces of the channels and the batch that fit the workspace's
//            budget. The filter's spectrum, or the sum that becomes its gradient, stays there
//            for the whole batch. Every step but the transforms is a `map`.
// Cost       About nine passes over the padded rows, besides the stages' bytes.
#pragma once

#include "conv/cuda/conv_roles.h"
#include "fourier/cuda/library_fft.h"
#include "pointwise/cuda/map.h"

namespace ssmc::cuda {

/// Some rows of a convolution, in the workspace.
template <class T>
struct ConvPiece {
  Index first_row, rows, first_channel, channels, size;
  T *data;

  SSMC_INLINE T *at(Index row, Index channel, Index time) const {
    return data + (row * channels + channel) * size + time;
  }
};

template <class T, class Load>
struct PadRows {
  static constexpr int width = Load::width;
  ConvPiece<T> piece;
  Index length;
  Load load;

  SSMC_INLINE void operator()(Run<width> run, Index row, Index channel, Index time, Nothing,
                              Nothing) const {
    Values<T, 1, width> values{};
    if (time < length)
      load(clipped<width>(length - time), piece.first_row + row, piece.first_channel + channel,
           time, Nothing{}, values.out());
    auto padded = write(run, piece.at(row, channel, time));
    SSMC_EACH (v, run) {
      padded.set(v, values.at[0][v]);
    }
    padded.finish();
  }
};

/// Hands `store` the times from `first_time` on, which lie in the piece from `position` on.
template <class T, class Store>
struct CropRows {
  static constexpr int width = Store::width;
  ConvPiece<T> piece;
  Index first_time, position;
  Store store;

  SSMC_INLINE void operator()(Run<width> run, Index row, Index channel, Index i, Nothing,
                              Nothing) const {
    const auto x = read(run, piece.at(row, channel, position + i));
    store(
        run, piece.first_row + row, piece.first_channel + channel, first_time + i,
        [&](int, int v) { return x[v]; }, Nothing{});
  }
};

/// For Filter, filter (+)= the sum over rows of first conj(second); otherwise first *= filter.
template <class T, ConvResult Result>
struct MultiplySpectra {
  static constexpr int width = 1;
  Complex<T> *first, *second, *filter;
  Index rows, channels, size;
  bool accumulate;

  SSMC_INLINE void operator()(Run<width>, Index row, Index channel, Index bin, Nothing,
                              Nothing) const {
    const Index bins = size / 2 + 1, plane = channels * bins, i = channel * bins + bin;
    const T scale = 1 / T(size);
    // cuFFT's inverse is defined only if these bins are exactly real.
    const auto hermitian = [&](Complex<T> z) {
      return Complex<T>{z.re, bin == 0 || 2 * bin == size ? 0 : z.im};
    };
    if constexpr (Result == ConvResult::Filter) {
      Complex<T> sum{};
      for (Index r = 0; r < rows; ++r)
        sum = sum.plus_product(first[r * plane + i], second[r * plane + i].conjugate());
      filter[i] = hermitian(accumulate ? filter[i] + sum * scale : sum * scale);
    } else {
      const Complex<T> k = Result == ConvResult::Output ? filter[i] : filter[i].conjugate();
      first[row * plane + i] = hermitian(first[row * plane + i] * (k * scale));
    }
  }
};

template <class T, ConvResult Result, class First, class Second, class Store>
Status library_conv(const Launch &launch, ConvShape shape, Index size, const First &first,
                    const Second &second, const Store &store) {
  constexpr bool filter_gradient = Result == ConvResult::Filter;
  const ConvRoles roles(Result, shape);
  const Index bins = size / 2 + 1;
  const Index fit = launch.budget / (size * Index(sizeof(T)) * (filter_gradient ? 3 : 2));
  const Index most_rows = clamp<Index>(fit, 1, shape.batch);
  const Index most_channels = clamp<Index>(fit / most_rows, 1, shape.channels);

  Workspace workspace(launch);
  T *const padded = workspace.take<T>(most_rows * most_channels * size);
  auto *const filter = workspace.take<Complex<T>>(most_channels * bins);
  auto *const first_spectra = workspace.take<Complex<T>>(most_rows * most_channels * bins);
  auto *const second_spectra =
      workspace.take<Complex<T>>(filter_gradient ? most_rows * most_channels * bins : 0);

  const auto transform = [&]<class Load>(const ConvPiece<T> &piece, const Load &load, Window window,
                                         Complex<T> *spectra) -> Status {
    SSMC_TRY(map(launch, {piece.rows, piece.channels, size},
                 PadRows<T, Load>{piece, window.length, load}));
    return library_fft<FftKind::RealToComplex>(launch, workspace,
                                               {piece.rows * piece.channels, size}, padded,
                                               reinterpret_cast<T *>(spectra));
  };
  const auto restore = [&](const ConvPiece<T> &piece, Complex<T> *spectra) -> Status {
    SSMC_TRY(library_fft<FftKind::ComplexToReal>(launch, workspace,
                                                 {piece.rows * piece.channels, size},
                                                 reinterpret_cast<T *>(spectra), padded));
    Index position = (roles.result.start - roles.first.start + size) % size;
    for (Index time = 0; time < roles.result.length; position = 0) {
      const Index count = least(roles.result.length - time, size - position);
      SSMC_TRY(map(launch, {piece.rows, piece.channels, count},
                   CropRows<T, Store>{piece, time, position, store}));
      time += count;
    }
    return nullptr;
  };

  for (Index channel = 0; channel < shape.channels; channel += most_channels) {
    const Index channels = least(most_channels, shape.channels - channel);
    const ConvPiece<T> filters{0, 1, channel, channels, size, padded};
    if constexpr (!filter_gradient)
      SSMC_TRY(transform(filters, second, roles.second, filter));
    for (Index row = 0; row < shape.batch; row += most_rows) {
      const Index rows = least(most_rows, shape.batch - row);
      const ConvPiece<T> piece{row, rows, channel, channels, size, padded};
      SSMC_TRY(transform(piece, first, roles.first, first_spectra));
      if constexpr (filter_gradient)
        SSMC_TRY(transform(piece, second, roles.second, second_spectra));
      SSMC_TRY(map(launch, {filter_gradient ? 1 : rows, channels, bins},
                   MultiplySpectra<T, Result>{first_spectra, second_spectra, filter, rows, channels,
                                              size, row > 0}));
      if constexpr (!filter_gradient)
        SSMC_TRY(restore(piece, first_spectra));
    }
    if constexpr (filter_gradient)
      SSMC_TRY(restore(filters, filter));
  }
  return nullptr;
}

} // namespace ssmc::cuda
