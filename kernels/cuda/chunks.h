// What the two kernels of a diagonal SSM share. They cut time into chunks of 64 steps. Within a
// chunk the work is products with tables of powers, in bfloat16 on tensor cores; between chunks a
// state is carried in float, by one warp with a mode in each lane. A block has one channel and
// some rows of the batch, whose chunks it takes end to end, so that short rows fill its tiles too.
#pragma once

#include "cuda/fragments.h"
#include "cuda/powers.h"

namespace ssmc::cuda {

struct Chunks {
  static constexpr int steps = 64, modes = warp_size, threads = 256, warps = threads / warp_size;

  Index batch, length, count_modes;
  Divisor channels, per_row;
  Index rounds; ///< The rows that a block takes.

  /// Blocks run in waves of `capacity`, and each spends as long on its tables as on 32 chunks.
  Chunks(const DiagonalShape &shape, Index capacity)
      : batch(shape.batch), length(shape.length), count_modes(shape.modes),
        channels(shape.channels), per_row(ceil_div(shape.length, steps)),
        rounds(best_rounds(shape.batch, shape.channels, capacity,
                           [&](Index rows) { return ceil_div(rows * per_row.value, 32) + 1; })) {}

  Index splits() const { return ceil_div(batch, rounds); }

  /// The chunks of a block.
  struct Share {
    Index split, channel, begin, end;
  };
  SSMC_INLINE Share share(Index block) const {
    const auto [split, channel] = channels.divide(block);
    return {split, channel, split * rounds * per_row.value,
            least(split * rounds + rounds, batch) * per_row.value};
  }

  /// Where a run of eight is, and how many steps its row has `left`; none if the chunk is not ours.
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
    return read_mode<Count>(stage, {0, count_modes, length}, channel, lane_index());
  }

  /// A power past the length may overflow, and would make a NaN of the zero that it multiplies.
  SSMC_INLINE Complex<float> power_of(Complex<double> x, int j) const {
    return j < length ? power<float>(x, j) : Complex<float>{};
  }
};

} // namespace ssmc::cuda
