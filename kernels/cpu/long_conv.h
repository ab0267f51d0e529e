// Output: y[b, h, t] = sum over s of u[b, h, s] k[h, t + offset - s].
// Input and Filter are its derivatives for u and k: y, placed at `offset`, correlated with k or u.
//
// Layout:    a buffer holds a tile of channels in its SIMD lanes (conv_transform.h), so a transform
//            needs no shuffle and no row ever mixes with another. A stage that runs along channels
//            reads or writes the buffer directly; one that runs along time goes through a
//            transpose.
// Ownership: a thread has a contiguous range of (tile, batch), and transforms k once for each tile.
//            For Filter it has whole tiles and sums their spectra over the batch; when tiles are
//            few it has a share of one tile's batch, and the shares are added in order afterwards.
// Cost:      only the stages' bytes reach memory. A transform of size N takes about 1.5 log2 N
//            multiply-adds for each of its N samples, and the inverse 2 log2 N.
#pragma once

#include "cpu/conv_transform.h"
#include "cpu/parallel.h"
#include "cpu/prefetch.h"

namespace ssmc::cpu {
namespace conv {

/// Threads are left idle rather than take more workspace than this.
constexpr Index most_workspace_bytes = Index(512) << 20;

/// Long transforms take narrower tiles, to bound the buffers.
template <class T, int Log2Size>
constexpr int tile_channels = (Log2Size <= 16   ? 64
                               : Log2Size == 17 ? 32
                                                : 16) /
                              sizeof(T);

/// The rows of a tile, and the samples of the buffer that a stage's time coordinate covers.
struct Window {
  Index batch, channel;
  int channels;
  Index first, length;
};

/// Moves samples between stages and buffers.
template <class T, int Log2Size>
struct Tile {
  static constexpr int channels = tile_channels<T, Log2Size>;
  using Fft = Transform<T, Log2Size, channels>;
  static constexpr int width = Fft::width;
  /// Rows are far apart, which defeats the hardware's prefetchers.
  static constexpr int rows_ahead = 16;
  static constexpr int chunk = 128, pitch = chunk + lanes<T>;

  static bool in_half(const Window &w) { return w.first + w.length <= Fft::points; }

  /// The end of the chunk that starts at `sample`. A chunk does not straddle the two halves.
  static Index chunk_end(Index sample, Index end) {
    return min(min(sample + chunk, end), sample < Fft::points ? Fft::points : end);
  }

  [[gnu::noinline]] static void clear_samples(T *buffer, Index begin, Index end) {
    for (Index sample = begin; sample < end; ++sample)
      clear(buffer + Fft::place(sample), channels);
  }

  template <class Stage>
  [[gnu::noinline]] static void fill(const Stage &source, Window w, T *buffer) {
    const Stage stage = source;
    const Index end = w.first + w.length;
    if constexpr (Stage::inner == 1) {
      if (w.channels < channels)
        clear_samples(buffer, w.first, end);
      for (Index t = 0; t < w.length; ++t) {
        if (t + rows_ahead < w.length)
          stage(PrefetchRun<channels>{}, w.batch, w.channel, t + rows_ahead, Nothing{},
                Give<T>{buffer});
        stage(Run{w.channels}, w.batch, w.channel, t, Nothing{},
              Give<T>{buffer + Fft::place(w.first + t)});
      }
    } else {
      alignas(64) T rows[channels * pitch];
      clear(rows + w.channels * pitch, (channels - w.channels) * pitch);
      for (Index sample = w.first; sample < end; sample = chunk_end(sample, end)) {
        const int count = int(chunk_end(sample, end) - sample);
        for (int c = 0; c < w.channels; ++c) {
          if (sample + count < end)
            stage(PrefetchRun<chunk>{}, w.batch, w.channel + c, sample + count - w.first, Nothing{},
                  Give<T>{rows});
          stage(Run{count}, w.batch, w.channel + c, sample - w.first, Nothing{},
                Give<T>{rows + c * pitch});
        }
        // What this writes past the chunk is overwritten, cleared below, or in the buffer's slack.
        transpose_padded<T, width>(rows, pitch, buffer + Fft::place(sample), Fft::point_values,
                                   channels, count);
      }
    }
    clear_samples(buffer, 0, w.first);
    clear_samples(buffer, end, in_half(w) ? Fft::points : 2 * Fft::points);
  }

  template <class Stage>
  [[gnu::noinline]] static void drain(const Stage &sink, Window w, const T *buffer) {
    const Stage stage = sink;
    if constexpr (Stage::inner == 1) {
      for (Index t = 0; t < w.length; ++t) {
        if (t + rows_ahead < w.length)
          stage(PrefetchRun<channels>{}, w.batch, w.channel, t + rows_ahead, Take<T>{buffer},
                Nothing{});
        stage(Run{w.channels}, w.batch, w.channel, t, Take<T>{buffer + Fft::place(w.first + t)},
              Nothing{});
      }
    } else {
      alignas(64) T rows[channels * pitch];
      const Index end = w.first + w.length;
      for (Index sample = w.first; sample < end; sample = chunk_end(sample, end)) {
        const int count = int(chunk_end(sample, end) - sample);
        transpose_padded<T, width>(buffer + Fft::place(sample), Fft::point_values, rows, pitch,
                                   count, w.channels);
        for (int c = 0; c < w.channels; ++c) {
          if (sample + count < end)
            stage(PrefetchRun<chunk>{}, w.batch, w.channel + c, sample + count - w.first,
                  Take<T>{rows}, Nothing{});
          stage(Run{count}, w.batch, w.channel + c, sample - w.first, Take<T>{rows + c * pitch},
                Nothing{});
        }
      }
    }
  }
};

/// One launch. `Buffers` is the count that each thread needs.
template <class T, int Log2Size, int Buffers>
struct Problem {
  using Io = Tile<T, Log2Size>;
  using Fft = typename Io::Fft;
  /// The slack lets a transpose work in whole squares, and staggers the buffers' cache sets.
  static constexpr Index buffer_pitch = Fft::buffer_values + (Io::width + 1) * Fft::point_values;
  static constexpr Index part_bytes = whole_lines<T>(Buffers * buffer_pitch) * sizeof(T);

  const Launch &launch;
  ConvShape shape;
  Fft fft{};
  Index tiles = ceil_div(shape.channels, Io::channels);
  int parts = count_parts(launch, tiles *shape.batch *Fft::buffer_values,
                          min(tiles *shape.batch, most_workspace_bytes / part_bytes));

  T *buffer(Index part, int number) const {
    return static_cast<T *>(launch.workspace) + part * (part_bytes / sizeof(T)) +
           number * buffer_pitch;
  }

  Window window(Index batch, Index tile, Index first, Index length) const {
    const Index channel = tile * Io::channels;
    return {batch, channel, int(min(Io::channels, shape.channels - channel)), first, length};
  }
  Window u(Index batch, Index tile) const { return window(batch, tile, 0, shape.inputs); }
  Window k(Index tile) const { return window(0, tile, 0, shape.taps); }
  Window y(Index batch, Index tile) const {
    return window(batch, tile, shape.offset, shape.outputs);
  }

  template <class Stage>
  void spectrum(const Stage &stage, Window w, T *data) const {
    Io::fill(stage, w, data);
    fft.template walk<Walk::Spectrum>(data, nullptr, nullptr, Io::in_half(w), false);
  }

  template <Walk Kind, class Signal, class Filter, class Store>
  void apply_filter(const Signal &signal, const Filter &filter, const Store &store) const {
    parallel(launch, parts, [&](int part) {
      T *data = buffer(part, 0), *response = buffer(part, 1);
      const Range items = share(tiles * shape.batch, part, parts);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index tile = item / shape.batch, batch = item % shape.batch;
        if (item == items.begin || batch == 0)
          spectrum(filter, k(tile), response);
        const Window from = Kind == Walk::Convolve ? u(batch, tile) : y(batch, tile);
        const Window to = Kind == Walk::Convolve ? y(batch, tile) : u(batch, tile);
        Io::fill(signal, from, data);
        fft.template walk<Kind>(data, response, nullptr, Io::in_half(from), Io::in_half(to));
        Io::drain(store, to, data);
      }
    });
  }

  template <class Store>
  [[gnu::noinline]] void finish_filter(const Store &store, Index tile, T *sum) const {
    fft.template walk<Walk::Invert>(sum, nullptr, nullptr, false, Io::in_half(k(tile)));
    Io::drain(store, k(tile), sum);
  }

  template <class Y, class U, class Store>
  void find_filter(const Y &output, const U &input, const Store &store) const {
    const Index slices = max(1, parts / tiles);
    const int workers = int(min(parts, tiles * slices));
    parallel(launch, workers, [&](int part) {
      T *data = buffer(part, 0), *other = buffer(part, 1), *sum = buffer(part, 2);
      const Range items = share(tiles * slices, part, workers);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index tile = item / slices;
        const Range batches = share(shape.batch, item % slices, slices);
        clear(sum, Fft::buffer_values);
        for (Index batch = batches.begin; batch < batches.end; ++batch) {
          spectrum(input, u(batch, tile), other);
          Io::fill(output, y(batch, tile), data);
          fft.template walk<Walk::Accumulate>(data, other, sum, Io::in_half(y(batch, tile)), false);
        }
        if (slices == 1)
          finish_filter(store, tile, sum);
      }
    });
    if (slices > 1)
      parallel(launch, int(tiles), [&](int tile) {
        T *sum = buffer(tile * slices, 2);
        for (Index slice = 1; slice < slices; ++slice) {
          const T *more = buffer(tile * slices + slice, 2);
          SSMC_EACH (v, FixedRun<Fft::buffer_values>{})
            sum[v] += more[v];
        }
        finish_filter(store, tile, sum);
      });
  }
};

} // namespace conv

template <class T, ConvResult Result, int Log2Size, class First, class Second, class Store>
Status long_conv(const Launch &launch, ConvShape shape, const First &first, const Second &second,
                 const Store &store) {
  const conv::Problem<T, Log2Size, Result == ConvResult::Filter ? 3 : 2> problem{launch, shape};
  if (launch.measuring(problem.parts * problem.part_bytes)) {
    typename decltype(problem)::Fft{}; // Builds the twiddles, which takes a lock.
    return nullptr;
  }
  if constexpr (Result == ConvResult::Output)
    problem.template apply_filter<conv::Walk::Convolve>(first, second, store);
  else if constexpr (Result == ConvResult::Input)
    problem.template apply_filter<conv::Walk::Correlate>(first, second, store);
  else
    problem.find_filter(first, second, store);
  return nullptr;
}

} // namespace ssmc::cpu
