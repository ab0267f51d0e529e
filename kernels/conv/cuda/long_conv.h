// long_conv: the convolutions of conv_roles.h, with transforms of 2^5 to 2^14 reals held on chip.
// The transform (chip_fft.h) wraps around with a minus sign, but only into values that are dropped.
//
// Layout     A row goes from its stage to shared memory in runs, and from there to registers in the
//            transform's order; the result comes back the same way. Zero padding is never stored.
// Ownership  A team of size / 32 threads has one channel and loops over the batch, keeping the
//            filter's spectrum, or the sum that becomes its gradient, in registers. A team of more
//            than a warp is a block. When channels cannot fill the chip, teams share the batch; the
//            filter's gradient then leaves parts for a second launch. No two rows ever share a
//            transform, so one row's NaN or magnitude cannot reach another.
// Cost       The stages' bytes, once. About 3.5 log2(size) floating-point instructions for each
//            element of the padded row, and at size 2^13 four exchanges through shared memory.
#pragma once

#include "conv/cuda/chip_fft.h"
#include "conv/cuda/on_chip.h"

namespace ssmc::cuda {

template <ConvResult Result, int Log2Size, class First, class Second, class Store>
struct LongConv : OnChip<First, Second, Store> {
  using Base = OnChip<First, Second, Store>;
  using Base::roles, Base::batch, Base::rows_each, Base::first, Base::second, Base::store;
  using Fft = ChipFft<Log2Size - 1>;
  using Points = typename Fft::Points;
  static constexpr int team = Fft::team, held = Fft::held;
  static constexpr int threads = most(team, 2 * warp_size), teams = threads / team;
  /// 128 registers a thread. Where teams share a block, their rows and addresses are not uniform,
  /// and may take up to 168.
  static constexpr int resident = (teams == 1 ? 512 : 384) / threads;
  static constexpr int shared_bytes = teams * Fft::shared_floats * sizeof(float);
  static constexpr float scale = 1.0F / Fft::points;

  /// A team does two transforms for each row, and one for the filter.
  static Index duration(Index rows) { return 2 * rows + 1; }

  SSMC_INLINE void operator()(Index block) const {
    // Spelling out the case of one team lets the compiler keep its row in uniform registers.
    const int local = teams == 1 ? 0 : thread_index() / team;
    const Fft fft{shared_memory<float>() + local * Fft::shared_floats,
                  teams == 1 ? thread_index() : thread_index() % team};
    const auto [split, channel] = this->channels.divide(block * teams + local);
    // The teams of a warp share barriers, so those that have run out of rows transform zeros.
    const Index begin = split * rows_each;
    const Index end = teams == 1 ? least(begin + rows_each, batch) : begin + rows_each;
    const bool active = teams == 1 || split < this->splits;
    if constexpr (Result == ConvResult::Filter)
      correlate(fft, active, split, channel, begin, end);
    else
      convolve(fft, active, channel, begin, end);
  }

  SSMC_INLINE void convolve(const Fft &fft, bool active, Index channel, Index begin,
                            Index end) const {
    Points filter;
    fetch_ahead(fft, first, roles.first, begin < batch, begin, channel);
    transform(fft, second, roles.second, active, 0, channel, filter);
#pragma unroll
    for (int r = 0; r < held; ++r)
      filter[r] = (Result == ConvResult::Output ? filter[r] : filter[r].conjugate()) * scale;
#pragma unroll 1
    for (Index row = begin; row < end; ++row) {
      const bool inside = teams == 1 || row < batch;
      fetch_ahead(fft, store, roles.result, inside, row, channel);
      fetch_ahead(fft, first, roles.first, row + 1 < least(end, batch), row + 1, channel);
      Points x;
      transform(fft, first, roles.first, inside, row, channel, x);
#pragma unroll
      for (int r = 0; r < held; ++r)
        x[r] = x[r] * filter[r];
      restore(fft, inside, x, this->to_row(row, channel));
    }
  }

  SSMC_INLINE void correlate(const Fft &fft, bool active, Index split, Index channel, Index begin,
                             Index end) const {
    Points sum = {};
#pragma unroll 1
    for (Index row = begin; row < end; ++row) {
      const bool inside = teams == 1 || row < batch;
      Points y, u;
      fetch_ahead(fft, second, roles.second, inside, row, channel);
      fetch_ahead(fft, first, roles.first, row + 1 < least(end, batch), row + 1, channel);
      transform(fft, first, roles.first, inside, row, channel, y);
      transform(fft, second, roles.second, inside, row, channel, u);
#pragma unroll
      for (int r = 0; r < held; ++r)
        sum[r] = sum[r].plus_product(y[r], u[r].conjugate());
    }
#pragma unroll
    for (int r = 0; r < held; ++r)
      sum[r] = sum[r] * scale;
    restore(fft, active, sum, this->to_filter(split, channel));
  }

  /// Prefetches a row. So few warps fit on a multiprocessor that they hide only L2's latency.
  template <class Stage>
  static SSMC_INLINE void fetch_ahead(const Fft &fft, const Stage &stage, Window window,
                                      bool wanted, Index row, Index channel) {
    if (wanted && fft.rank * 2 * held < int(window.length))
      prefetch<float>(stage, row, channel, unsigned(fft.rank) * 2 * held);
  }

  /// Calls `visit(x, cell)` for each real number x of this thread that lies in the window, with
  /// its cell in a shared row that starts at the window.
  template <class Visit>
  static SSMC_INLINE void for_window(const Fft &fft, int start, int length, Points &x,
                                     Visit visit) {
    // Number r is at time origin + r team. One bit mask replaces two comparisons for each number.
    const int origin = fft.rank - start;
    const auto before = [&](int time) {
      return uint32_t((uint64_t(1) << unsigned(time - origin + team - 1) / team) - 1);
    };
    const uint32_t inside = before(length) & ~before(0);
#pragma unroll
    for (int r = 0; r < 2 * held; ++r) {
      // Padding repeats every 32, so most of a cell is a constant, which needs no register.
      const int cell = Fft::padded(origin + r * team % 32) + Fft::padded(r * team / 32 * 32);
      if (inside & 1U << r)
        visit(r < held ? x[r].re : x[r - held].im, fft.shared + cell);
    }
  }

  /// The spectrum of a stage's row, or of zeros if the row is not `wanted`.
  template <class Stage>
  static SSMC_INLINE void transform(const Fft &fft, const Stage &stage, Window window, bool wanted,
                                    Index row, Index channel, Points &x) {
    constexpr int width = Stage::width;
    const int length = wanted ? int(window.length) : 0;
    Fft::sync();
#pragma unroll 1
    for (int time = fft.rank * width; time < length; time += team * width) {
      Values<float, 1, width> values{};
      call<width>(stage, length - time, row, channel, time, Nothing{}, values.out());
      store_vector(fft.shared + Fft::padded(time), values.at[0]);
    }
    Fft::sync();
#pragma unroll
    for (int r = 0; r < held; ++r)
      x[r] = {0, 0};
    for_window(fft, int(window.start), length, x,
               [](float &value, const float *cell) { value = load_as<float>(cell); });
    fft.forward(x);
  }

  /// Inverts a spectrum, and calls `take(time, values)` for each run of the result.
  template <class Take>
  SSMC_INLINE void restore(const Fft &fft, bool wanted, Points &x, Take take) const {
    constexpr int width = Store::width;
    const int length = wanted ? int(roles.result.length) : 0;
    fft.inverse(x);
    Fft::sync();
    for_window(fft, int(roles.result.start), length, x,
               [](float value, float *cell) { store_as(cell, value); });
    Fft::sync();
#pragma unroll 1
    for (int time = fft.rank * width; time < length; time += team * width) {
      Values<float, 1, width> values;
      load_vector(values.at[0], fft.shared + Fft::padded(time));
      take(time, values);
    }
  }
};

template <class T, ConvResult Result, int Log2Size, class First, class Second, class Store>
Status long_conv(const Launch &launch, ConvShape shape, const First &first, const Second &second,
                 const Store &store) {
  static_assert(std::is_same_v<T, float> && Log2Size >= 5 && Log2Size <= 14,
                "library_conv has the other types and sizes");
  using Kernel = LongConv<Result, Log2Size, First, Second, Store>;
  return start_on_chip<Kernel, Result>(launch, shape, first, second, store);
}

} // namespace ssmc::cuda
