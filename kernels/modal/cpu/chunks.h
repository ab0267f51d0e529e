// What diagonal_conv and diagonal_corr share. They cut time into chunks of 32 steps. Within a chunk
// the work is small matrix products with tables of powers, which stay in L1; between chunks a state
// is carried, in double. A thread takes a tile of channels through one segment of 32 chunks after
// another, so its memory does not grow with the length.
#pragma once

#include "modal/cpu/powers.h"

namespace ssmc::cpu::chunks {

constexpr int chunk = powers::span, segment_chunks = 32, segment = segment_chunks * chunk;

/// Subnormal numbers would slow every product that reads them.
template <class T>
SSMC_INLINE T flushed(double x) {
  return T(abs(x) < (same<T, float> ? 0x1p-126 : 0x1p-500) ? 0.0 : x);
}

/// Moves one segment of a tile of channels between the stages and rows that are contiguous in time.
template <class T>
struct Rows {
  static constexpr int channels = 64 / sizeof(T), pitch = segment + channels;
  static constexpr int piece = 64, rows_ahead = 16;
  static constexpr Index values = Index(channels) * pitch;

  Index batch, channel, time;
  int width, length;

  /// Goes from the stage to the rows if it `Fills`, and then pads them with zeros to whole register
  /// tiles. Otherwise it goes from the rows to the stage.
  template <bool Fills, class Stage>
  [[gnu::noinline]] void move(const Stage &original, T *rows) const {
    const Stage stage = original;
    if constexpr (Stage::inner == 1) {
      alignas(64) T steps[piece * channels];
      if constexpr (Fills)
        clear(steps, piece * channels);
      for (int first = 0; first < length; first += piece) {
        const int count = int(min(piece, length - first));
        if constexpr (!Fills)
          transpose_padded<T>(rows + first, pitch, steps, channels, width, count);
        for (int t = 0; t < count; ++t) {
          if (first + t + rows_ahead < length)
            transfer<Fills>(stage, PrefetchRun<channels>{}, batch, channel,
                            time + first + t + rows_ahead, steps);
          transfer<Fills>(stage, Run{width}, batch, channel, time + first + t,
                          steps + t * channels);
        }
        if constexpr (Fills)
          transpose_padded<T>(steps, channels, rows + first, pitch, count, width);
      }
    } else {
      for (int c = 0; c < width; ++c)
        transfer<Fills>(stage, Run{length}, batch, channel + c, time, rows + c * pitch);
    }
    for (int c = 0; Fills && c < width; ++c)
      clear(rows + c * pitch + length, round_up(length, small_rows * chunk) - length);
  }
};

/// The sizes of one launch.
template <class T>
struct Problem {
  DiagonalShape shape;
  Index whole_length = shape.length; ///< Exceeds shape.length under in_tiles.
  /// The modes, padded to whole vectors. A state is as many real parts, then imaginary parts.
  Index modes = round_up(shape.modes, lanes<T>), state = 2 * modes;
  Index tiles = ceil_div(shape.channels, Rows<T>::channels);
  Index segments = ceil_div(shape.length, segment);

  int count_parts(const Launch &launch, Index items) const {
    return cpu::count_parts(launch, shape.batch * shape.channels * shape.length * 4, items);
  }

  Rows<T> rows(Index batch, Index tile, Index number) const {
    const Index channel = tile * Rows<T>::channels, time = number * segment;
    return {batch, channel, time, int(min(Rows<T>::channels, shape.channels - channel)),
            int(min(segment, shape.length - time))};
  }

  /// Writes z^j = exp(j x) for j from 0 to `chunk`. x and each power are laid out like a state.
  [[gnu::noinline]] void tabulate(const double *x, double *table) const {
    using namespace powers;
    for (Index n = 0; n < modes; n += width) {
      alignas(64) double own[table_values];
      Group group;
      group.start(x + n, x + modes + n, whole_length, own);
      for (int j = 0; j <= chunk; ++j) {
        const double *power = own + j * panel_columns;
        store(table + j * state + n, j < chunk ? load(power) : group.leap.re);
        store(table + j * state + modes + n, j < chunk ? load(power + width) : group.leap.im);
      }
    }
  }
};

} // namespace ssmc::cpu::chunks
