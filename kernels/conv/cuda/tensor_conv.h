// tensor_conv: the convolutions of conv_roles.h, with transforms of 2^11 to 2^13 reals done on
// tensor cores (tensor_fft.h). Each row is scaled by its largest value, so float16 holds any range.
//
// Layout     A row goes from its stage to shared memory as floats, and from there, rounded, to the
//            transform's matrix in the same memory; the result comes back the same way.
// Ownership  A block has one channel and loops over the batch, keeping the filter's spectrum, or
//            the sum that becomes its gradient, on chip. When channels cannot fill the chip, blocks
//            share the batch; the filter's gradient then leaves parts for a second launch.
// Cost       The stages' bytes, once. A transform is at most 2 (64 + size / 128) multiply-adds on
//            tensor cores for each element of the padded row.
#pragma once

#include "conv/cuda/on_chip.h"
#include "conv/cuda/tensor_fft.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <ConvResult Result, int Log2Size, class First, class Second, class Store>
struct TensorConv : OnChip<First, Second, Store> {
  using Base = OnChip<First, Second, Store>;
  using Base::roles, Base::batch, Base::rows_each, Base::first, Base::second, Base::store;
  using Fft = TensorFft<Log2Size - 1>;
  using Points = typename Fft::Points;
  static constexpr int threads = Fft::threads, teams = 1, resident = 256 / threads;

  struct Shared {
    typename Fft::Tables tables;
    union {
      typename Fft::Matrix matrix;
      alignas(16) float row[2 * Fft::points];
    };
    /// The other factor's spectrum in float16, since the registers have no room for it.
    uint32_t kept[Points::count][threads];
    float largest[Fft::warps];
  };
  static constexpr int shared_bytes = sizeof(Shared);

  /// Transforming the filter and building the tables take about as long as one row.
  static Index duration(Index rows) { return rows + 1; }

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }

  SSMC_INLINE void operator()(Index block) const {
    const Fft fft(shared().tables, shared().matrix);
    const auto [split, channel] = this->channels.divide(block);
    const Index begin = split * rows_each, end = least(begin + rows_each, batch);
    if constexpr (Result == ConvResult::Filter)
      correlate(fft, split, channel, begin, end);
    else
      convolve(fft, channel, begin, end);
  }

  SSMC_INLINE void convolve(const Fft &fft, Index channel, Index begin, Index end) const {
    Points x;
    const float filter_scale = transform(fft, second, roles.second, 0, channel, x);
    keep(x);
#pragma unroll 1
    for (Index row = begin; row < end; ++row) {
      fetch_ahead(store, roles.result, row, channel);
      if (row + 1 < end)
        fetch_ahead(first, roles.first, row + 1, channel);
      const float scale = transform(fft, first, roles.first, row, channel, x);
      sync_warp(); // Keeps the filter from being loaded while the transform needs the registers.
      x.update([&](int i, Complex<float> z) {
        return z * (Result == ConvResult::Output ? kept(i) : kept(i).conjugate());
      });
      restore(fft, x, scale * filter_scale, this->to_row(row, channel));
    }
  }

  SSMC_INLINE void correlate(const Fft &fft, Index split, Index channel, Index begin,
                             Index end) const {
    Points sum{};
#pragma unroll 1
    for (Index row = begin; row < end; ++row) {
      fetch_ahead(second, roles.second, row, channel);
      if (row + 1 < end)
        fetch_ahead(first, roles.first, row + 1, channel);
      Points x;
      float scale = transform(fft, first, roles.first, row, channel, x);
      keep(x);
      scale *= transform(fft, second, roles.second, row, channel, x);
      sum.update([&](int i, Complex<float> z) {
        return z.plus_product(kept(i) * scale, x[i].conjugate());
      });
    }
    float own = 0;
    sum.update([&](int, Complex<float> z) {
      own = maximum(own, maximum(abs(z.re), abs(z.im)));
      return z;
    });
    sync_block();
    const float scale = largest(own), inverse = 1 / scale;
    sum.update([&](int, Complex<float> z) { return z * inverse; });
    restore(fft, sum, scale, this->to_filter(split, channel));
  }

  static SSMC_INLINE void keep(const Points &x) {
#pragma unroll
    for (int i = 0; i < Points::count; ++i)
      store_as(&shared().kept[i][thread_index()], round_pair<false>(x[i].re, x[i].im));
  }

  static SSMC_INLINE Complex<float> kept(int i) {
    const auto pair = load_as<uint32_t>(&shared().kept[i][thread_index()]);
    return {half_to_float(uint16_t(pair)), half_to_float(uint16_t(pair >> 16))};
  }

  template <class Stage>
  static SSMC_INLINE void fetch_ahead(const Stage &stage, Window window, Index row, Index channel) {
    for (int time = thread_index() * 32; time < int(window.length); time += threads * 32)
      prefetch<float>(stage, row, channel, time);
  }

  /// The block's maximum of `own`, which is not negative, raised so that its inverse is finite.
  static SSMC_INLINE float largest(float own) {
    own = across_warp<Combine::Max>(own);
    if (lane_index() == 0)
      store_as(shared().largest + warp_index(), own);
    sync_block();
    own = 0x1p-126F;
#pragma unroll
    for (int warp = 0; warp < Fft::warps; ++warp)
      own = maximum(own, load_as<float>(shared().largest + warp));
    return own;
  }

  /// Calls `visit(x, cell)` for each real number x of this thread that lies in the window, with its
  /// cell in a shared row that starts at the window.
  template <class Visit>
  static SSMC_INLINE void for_window(Window window, Points &x, Visit visit) {
    const int origin = not_hoisted(Fft::first_sample() - int(window.start));
#pragma unroll
    for (int i = 0; i < 2 * Points::count; ++i) {
      const int time = origin + Fft::sample(i / 2) + i % 2 * Fft::points;
      if (unsigned(time) < unsigned(window.length))
        visit(x.part(i / 2, i % 2), cell(time));
    }
  }

  /// A sample's place in shared memory. Without the swizzle, a warp would use only eight banks.
  static SSMC_INLINE float *cell(int time) { return shared().row + (time ^ (time / 64 % 4 * 8)); }

  /// Leaves in `x` the spectrum of a stage's row, divided by the scale that it returns.
  template <class Stage>
  static SSMC_INLINE float transform(const Fft &fft, const Stage &stage, Window window, Index row,
                                     Index channel, Points &x) {
    const int length = int(window.length);
    float own = 0;
    sync_block();
#pragma unroll 1
    for (int time = thread_index() * 8; time < length; time += threads * 8) {
      const auto values = load_values<float, 1, 8>(stage, length - time, row, channel, time);
      store_vector(cell(time), values.at[0]);
#pragma unroll
      for (const float value : values.at[0])
        own = maximum(own, abs(value));
    }
    const float scale = largest(own), inverse = 1 / scale;
    x = {};
    for_window(window, x,
               [&](float &value, const float *at) { value = load_as<float>(at) * inverse; });
    sync_block();
    fft.forward(x, window.start + length <= Fft::points);
    return scale;
  }

  /// Inverts a product of two spectra, and calls `take(time, values)` for each run of the result.
  template <class Take>
  SSMC_INLINE void restore(const Fft &fft, Points &x, float scale, Take take) const {
    constexpr int width = Store::width;
    const int length = int(roles.result.length);
    fft.inverse(x, roles.result.start + length <= Fft::points);
    sync_block();
    for_window(roles.result, x,
               [&](float value, float *at) { store_as(at, value * Fft::product_gain * scale); });
    sync_block();
#pragma unroll 1
    for (int time = thread_index() * width; time < length; time += threads * width) {
      Values<float, 1, width> values;
      load_vector(values.at[0], cell(time));
      take(time, values);
    }
  }
};

template <class T, ConvResult Result, int Log2Size, class First, class Second, class Store>
Status tensor_conv(const Launch &launch, ConvShape shape, const First &first, const Second &second,
                   const Store &store) {
  static_assert(std::is_same_v<T, float> && Log2Size >= 11 && Log2Size <= 13 && Store::width <= 8);
  using Kernel = TensorConv<Result, Log2Size, First, Second, Store>;
  return start_on_chip<Kernel, Result>(launch, shape, first, second, store);
}

} // namespace ssmc::cuda
