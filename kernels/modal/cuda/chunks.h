// What diagonal_conv and diagonal_corr share. They cut time into chunks of 64 steps. Within a chunk
// the work is products with tables of powers, in 16 bits on tensor cores; between chunks a state is
// carried in float, by one warp with a mode in each lane. A block has one channel and some rows of
// the batch, and concatenates their chunks so that short rows still fill its tiles.
#pragma once

#include "modal/cuda/powers.h"
#include "product/cuda/fragments.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

/// The type of a channel's operands. It is float16, since bfloat16's error would exceed that of the
/// layers around it. But a `steep` channel, whose powers would overflow float16, takes bfloat16.
struct Format {
  bool steep;

  /// `x` is this lane's mode. Below the limit, 64 z^64 is at most 3,500.
  static SSMC_INLINE Format of(Complex<double> x) {
    return {across_warp<Combine::Max>(float(x.re)) > 1.0F / 16};
  }

  template <class Work>
  SSMC_INLINE void visit(Work work) const {
    if (steep)
      work(BFloat{});
    else
      work(Half{});
  }
};

/// A power of two that scales the largest of some values to the top of float16's range, and its
/// inverse. Scaling by it is exact, so later steps do not change how earlier ones are rounded.
struct Scale {
  float into, back;

  template <class T>
  static SSMC_INLINE Scale of(float largest) {
    constexpr uint32_t one = 127, top = 14, shift = 23;
    const uint32_t exponent =
        is_bfloat<T> ? one : most(__float_as_uint(largest) >> shift & 0xffU, top + 1) - top;
    return {__uint_as_float((2 * one - exponent) << shift), __uint_as_float(exponent << shift)};
  }
};

SSMC_INLINE float largest_of(const float (&x)[8]) {
  float largest = 0;
#pragma unroll
  for (const float value : x)
    largest = fmaxf(largest, abs(value));
  return largest;
}

struct Chunks {
  static constexpr int steps = 64, modes = warp_size, threads = 256, warps = threads / warp_size;

  Index batch, length, count_modes;
  Divisor channels, per_row;
  Index rows_each; ///< The rows that a block takes.

  /// Blocks run in waves of `capacity`, and each spends as long on its tables as on 32 chunks.
  Chunks(const DiagonalShape &shape, Index capacity)
      : batch(shape.batch), length(shape.length), count_modes(shape.modes),
        channels(shape.channels), per_row(ceil_div(shape.length, steps)),
        rows_each(best_rows_each(shape.batch, shape.channels, capacity, [&](Index rows) {
          return ceil_div(rows * per_row.value, 32) + 1;
        })) {}

  Index splits() const { return ceil_div(batch, rows_each); }

  /// The chunks of a block.
  struct Share {
    Index split, channel, begin, end;
  };
  SSMC_INLINE Share share(Index block) const {
    const auto [split, channel] = channels.divide(block);
    return {split, channel, split * rows_each * per_row.value,
            least(split * rows_each + rows_each, batch) * per_row.value};
  }

  /// The position of a run of eight. `left` counts its row's remaining steps, or is 0 out of range.
  struct Place {
    Index row, time, left;
  };
  SSMC_INLINE Place place(const Share &own, Index chunk, int column) const {
    if (chunk < own.begin || chunk >= own.end)
      return {0, 0, 0};
    const auto [row, number] = per_row.divide(chunk);
    return {row, number * steps + column, length - number * steps - column};
  }

  /// The values of this lane's mode; zeros past the last.
  template <int Count, class Modes>
  SSMC_INLINE Values<double, Count, 1> mode(const Modes &stage, Index channel) const {
    return load_values<double, Count>(stage, count_modes - lane_index(), 0, channel, lane_index());
  }

  /// A power past the length may overflow, and would make a NaN of the zero that it multiplies.
  SSMC_INLINE Complex<float> power_of(Complex<double> x, int j) const {
    return j < length ? power<float>(x, j) : Complex<float>{};
  }
};

} // namespace ssmc::cuda
