// Output: y[b, h, t] = sum over s of u[b, h, s] k[h, t + offset - s].
// Input and Filter are its derivatives for u and k: y, placed at `offset`, correlated with k or u.
//
// Layout:    a buffer holds a tile of channels in its SIMD lanes (conv_transform.h), so a transform
//            needs no shuffle and no row ever mixes with another. A stage that runs along time goes
//            through a transpose. One that runs along channels reads or writes the buffers
//            directly, for a band of adjacent tiles at once, since isolated cache lines are slow.
// Ownership: a thread has a contiguous range of (band, batch), and transforms k once for each band.
//            For Filter it has whole bands and sums their spectra over the batch; when bands are
//            few it has a share of one band's batch, and the shares are added in order afterwards.
// Cost:      only the stages' bytes reach memory. A transform of size N takes about 1.5 log2 N
//            multiply-adds for each of its N samples, and the inverse 2 log2 N.
#pragma once

#include "conv/cpu/conv_transform.h"
#include "support/cpu/prefetch.h"

namespace ssmc::cpu {
namespace conv {

/// Threads are left idle rather than take more workspace than this.
constexpr Index most_workspace_bytes = Index(512) << 20;

/// Long transforms take narrower tiles, to bound the buffers.
template <class T, int Log2Most>
constexpr int tile_channels = (Log2Most <= 16   ? 64
                               : Log2Most == 17 ? 32
                                                : 16) /
                              sizeof(T);

/// The rows of a band, and the range of samples in its buffers that a stage reads or writes.
struct Window {
  Index batch, channel;
  int channels;
  Index first, length;
};

/// Moves samples between stages and buffers.
template <class T, int Log2Most>
struct Tile {
  static constexpr int channels = tile_channels<T, Log2Most>;
  using Fft = Transform<T, Log2Most, channels>;
  static constexpr int width = Fft::width;
  /// Rows are far apart, which defeats the hardware's prefetchers.
  static constexpr int rows_ahead = 16;
  static constexpr int chunk = 128, pitch = chunk + lanes<T>;

  Fft fft;
  /// The distance between two tiles' buffers. The slack lets a transpose work in whole squares, and
  /// puts the buffers in different cache sets.
  Index buffer_pitch = fft.buffer_values + (width + 1) * Fft::point_values;

  /// Calls visit(window of one tile, offset of its buffer) for each tile of a band.
  template <class Visit>
  SSMC_INLINE void each_tile(const Window &w, Visit visit) const {
#pragma GCC unroll 1
    for (Index c = 0, at = 0; c < w.channels; c += channels, at += buffer_pitch)
      visit(Window{w.batch, w.channel + c, int(min(channels, w.channels - c)), w.first, w.length},
            at);
  }

  bool in_half(const Window &w) const { return w.first + w.length <= fft.points; }

  /// The end of the chunk that starts at `sample`. A chunk does not straddle the two halves.
  Index chunk_end(Index sample, Index end) const {
    return min(min(sample + chunk, end), sample < fft.points ? fft.points : end);
  }

  [[gnu::noinline]] void clear_samples(T *buffer, Index begin, Index end) const {
    for (Index sample = begin; sample < end; ++sample)
      clear(buffer + fft.place(sample), channels);
  }

  /// For a stage that runs along channels. It either `Fills` the buffers or drains them.
  template <bool Fills, class Stage>
  SSMC_INLINE void along_channels(const Stage &stage, const Window &band, T *buffers) const {
    for (Index t = 0; t < band.length; ++t)
      each_tile(band, [&](const Window &w, Index at) __attribute__((always_inline)) {
        if (t + rows_ahead < w.length)
          transfer<Fills>(stage, PrefetchRun<channels>{}, w.batch, w.channel, t + rows_ahead,
                          buffers);
        transfer<Fills>(stage, Run{w.channels}, w.batch, w.channel, t,
                        buffers + at + fft.place(w.first + t));
      });
  }

  template <bool Fills, class Stage>
  SSMC_INLINE void along_time(const Stage &stage, const Window &w, T *buffer) const {
    const Index end = w.first + w.length;
    alignas(64) T rows[channels * pitch];
    if constexpr (Fills)
      clear(rows + w.channels * pitch, (channels - w.channels) * pitch);
    for (Index sample = w.first; sample < end; sample = chunk_end(sample, end)) {
      const int count = int(chunk_end(sample, end) - sample);
      if constexpr (!Fills)
        transpose_padded<T, width>(buffer + fft.place(sample), Fft::point_values, rows, pitch,
                                   count, w.channels);
      for (int c = 0; c < w.channels; ++c) {
        if (sample + count < end)
          transfer<Fills>(stage, PrefetchRun<chunk>{}, w.batch, w.channel + c,
                          sample + count - w.first, rows);
        transfer<Fills>(stage, Run{count}, w.batch, w.channel + c, sample - w.first,
                        rows + c * pitch);
      }
      // What this writes past the chunk is overwritten, cleared by fill, or in the buffer's slack.
      if constexpr (Fills)
        transpose_padded<T, width>(rows, pitch, buffer + fft.place(sample), Fft::point_values,
                                   channels, count);
    }
  }

  template <class Stage>
  [[gnu::noinline]] void fill(const Stage &source, Window band, T *buffers) const {
    const Stage stage = source;
    const Tile own = *this;
    const Index end = band.first + band.length;
    if constexpr (Stage::inner == 1) {
      if (band.channels % channels != 0)
        clear_samples(buffers + band.channels / channels * buffer_pitch, band.first, end);
      own.template along_channels<true>(stage, band, buffers);
    }
    each_tile(band, [&](const Window &w, Index at) __attribute__((always_inline)) {
      if constexpr (Stage::inner == 2)
        own.template along_time<true>(stage, w, buffers + at);
      clear_samples(buffers + at, 0, w.first);
      clear_samples(buffers + at, end, in_half(w) ? fft.points : 2 * fft.points);
    });
  }

  template <class Stage>
  [[gnu::noinline]] void drain(const Stage &sink, Window band, T *buffers) const {
    const Stage stage = sink;
    const Tile own = *this;
    if constexpr (Stage::inner == 1)
      own.template along_channels<false>(stage, band, buffers);
    else
      each_tile(band, [&](const Window &w, Index at) __attribute__((always_inline)) {
        own.template along_time<false>(stage, w, buffers + at);
      });
  }
};

/// One launch. Each thread needs `Buffers` for each tile of a band.
template <class T, int Log2Most, int Buffers>
struct Problem {
  using Io = Tile<T, Log2Most>;
  using Fft = typename Io::Fft;

  const Launch &launch;
  ConvShape shape;
  /// Whether a stage of u or y runs along channels.
  bool banded;
  Io io;
  Index tile_bytes = whole_lines<T>(Buffers * io.buffer_pitch) * sizeof(T);
  /// Cache lines arrive in pairs, so two tiles suffice. With a long transform, only one fits in L2.
  Index most_band_tiles = io.fft.buffer_values * sizeof(T) <= 128 << 10 ? 2 : 1;
  Index tiles = ceil_div(shape.channels, Io::channels);
  Index widest_band = banded ? min(tiles, most_band_tiles) : 1;
  Index band_tiles = max(1, min(tiles / launch.threads, widest_band));
  Index bands = ceil_div(tiles, band_tiles);
  /// A run with fewer threads may take wider bands, so this allows for the widest.
  Index part_bytes = max(1, widest_band) * tile_bytes;
  int parts = count_parts(launch, tiles *shape.batch *io.fft.buffer_values,
                          min(bands *shape.batch, most_workspace_bytes / part_bytes));

  T *buffer(Index part, int number) const {
    return static_cast<T *>(launch.workspace) + part * (part_bytes / sizeof(T)) +
           number * band_tiles * io.buffer_pitch;
  }

  Window window(Index batch, Index band, Index first, Index length) const {
    const Index most = band_tiles * Io::channels;
    return {batch, band * most, int(min(most, shape.channels - band * most)), first, length};
  }
  Window u(Index batch, Index band) const { return window(batch, band, 0, shape.inputs); }
  Window k(Index band) const { return window(0, band, 0, shape.taps); }
  Window y(Index batch, Index band) const {
    return window(batch, band, shape.offset, shape.outputs);
  }

  /// Transforms each tile of a band. `from` gives the input's samples, and `to` those to compute.
  template <Walk Kind>
  void walk(T *data, const T *other, T *sum, const Window &from, const Window &to) const {
    io.each_tile(from, [&](const Window &, Index at) {
      io.fft.template walk<Kind>(data + at, other + at, sum + at, io.in_half(from), io.in_half(to));
    });
  }

  template <class Stage>
  void spectrum(const Stage &stage, Window w, T *data) const {
    io.fill(stage, w, data);
    walk<Walk::Spectrum>(data, data, data, w, w);
  }

  template <Walk Kind, class Signal, class Filter, class Store>
  void apply_filter(const Signal &signal, const Filter &filter, const Store &store) const {
    parallel(launch, parts, [&](int part) {
      T *data = buffer(part, 0), *response = buffer(part, 1);
      const Range items = share(bands * shape.batch, part, parts);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index band = item / shape.batch, batch = item % shape.batch;
        if (item == items.begin || batch == 0)
          spectrum(filter, k(band), response);
        const Window from = Kind == Walk::Convolve ? u(batch, band) : y(batch, band);
        const Window to = Kind == Walk::Convolve ? y(batch, band) : u(batch, band);
        io.fill(signal, from, data);
        walk<Kind>(data, response, data, from, to);
        io.drain(store, to, data);
      }
    });
  }

  template <class Store>
  [[gnu::noinline]] void finish_filter(const Store &store, Index band, T *sum) const {
    walk<Walk::Invert>(sum, sum, sum, k(band), k(band));
    io.drain(store, k(band), sum);
  }

  template <class Y, class U, class Store>
  void find_filter(const Y &output, const U &input, const Store &store) const {
    const Index slices = max(1, parts / bands);
    const int workers = int(min(parts, bands * slices));
    parallel(launch, workers, [&](int part) {
      T *data = buffer(part, 0), *other = buffer(part, 1), *sum = buffer(part, 2);
      const Range items = share(bands * slices, part, workers);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index band = item / slices;
        const Range batches = share(shape.batch, item % slices, slices);
        clear(sum, band_tiles * io.buffer_pitch);
        for (Index batch = batches.begin; batch < batches.end; ++batch) {
          spectrum(input, u(batch, band), other);
          io.fill(output, y(batch, band), data);
          walk<Walk::Accumulate>(data, other, sum, y(batch, band), k(band));
        }
        if (slices == 1)
          finish_filter(store, band, sum);
      }
    });
    if (slices > 1)
      parallel(launch, int(bands), [&](int band) {
        T *sum = buffer(band * slices, 2);
        for (Index slice = 1; slice < slices; ++slice) {
          const T *more = buffer(band * slices + slice, 2);
          SSMC_EACH (v, Run{int(band_tiles * io.buffer_pitch)})
            sum[v] += more[v];
        }
        finish_filter(store, band, sum);
      });
  }
};

/// The smallest transform in which no stored output wraps around. With `covers_smaller`, that is
/// for any smaller extents and offset too.
inline int log2_size_for(const ConvShape &s, bool covers_smaller) {
  const Index unwrapped = s.inputs + s.taps - 1 - (covers_smaller ? 0 : s.offset);
  const Index size = max(max(s.inputs, s.taps), max(s.offset + s.outputs, unwrapped));
  int log2 = log2_least_size;
  while (Index(1) << log2 < size)
    ++log2;
  return log2;
}

} // namespace conv

template <class T, ConvResult Result, int Log2Most, class First, class Second, class Store>
Status long_conv(const Launch &launch, ConvShape shape, const First &first, const Second &second,
                 const Store &store) {
  constexpr bool filter = Result == ConvResult::Filter;
  constexpr bool banded = First::inner == 1 || (filter ? Second::inner : Store::inner) == 1;
  constexpr int most = Log2Most < conv::log2_least_size ? conv::log2_least_size : Log2Most;
  using Problem = conv::Problem<T, most, filter ? 3 : 2>;
  // The first of these builds the twiddles, which takes a lock. So that happens while measuring.
  const auto at_size = [&](int log2) {
    return Problem{launch, shape, banded, {typename Problem::Fft(log2)}};
  };
  const int log2_size = int(min(most, conv::log2_size_for(shape, launch.covers_smaller)));
  if (launch.covers_smaller) {
    // A shorter transform has wider bands. And under the limit on the workspace, narrower bands may
    // fit where another of the widest would not.
    for (int log2 = conv::log2_least_size; log2 <= log2_size; ++log2) {
      const Problem each = at_size(log2);
      launch.measuring((each.parts + (each.widest_band > 1)) * each.part_bytes);
    }
  }
  const Problem problem = at_size(log2_size);
  if (launch.measuring(problem.parts * problem.part_bytes))
    return nullptr;
  if constexpr (Result == ConvResult::Output)
    problem.template apply_filter<conv::Walk::Convolve>(first, second, store);
  else if constexpr (Result == ConvResult::Input)
    problem.template apply_filter<conv::Walk::Correlate>(first, second, store);
  else
    problem.find_filter(first, second, store);
  return nullptr;
}

} // namespace ssmc::cpu
