// direct_conv along one axis with a stride of one, for few channels and stages that run along that
// axis. With so few channels, turning tiles round and packing the filter would take as long as the
// products, so the lanes hold neighbouring columns instead.
//
// Layout     `load` fills one line for each channel of x, with the columns that a tile reads. If
//            the dilation exceeds the tile, the line leaves out the gaps between the taps. The
//            filter is read where it lies.
// Ownership  A thread has a contiguous range of (batch, group, tile).
// Cost       2 * taps * channels operations for each value. `load` runs up to once for each tap.
#pragma once

#include "conv/cpu/window_tiles.h"

namespace ssmc::cpu::windows::narrow {

/// The register tile, in channels of y and in vectors of columns.
constexpr int tall = 4, wide = 3;
constexpr Index most_depth = 256, most_outputs = 64;

/// Whole register tiles, and whole interleaved runs.
template <class T>
constexpr Index short_tile = 4 * wide * lanes<T>;

inline bool suits(const WindowShape &s) {
  return s.rows.x == 1 && s.rows.y == 1 && s.rows.taps == 1 && s.rows.padding == 0 &&
         s.columns.stride == 1 && s.inputs * s.columns.taps <= most_depth &&
         s.outputs <= most_outputs;
}

/// sums[r][column] = sum over k of filters[r][k] * lines[starts[k] + column]
template <int Vectors, class T>
[[gnu::noinline]] void multiply_tile(const T *const *filters, const T *lines, const Index *starts,
                                     Index depth, T *sums) {
  Vector<T> tile[tall * Vectors] = {};
  for (Index k = 0; k < depth; ++k) {
    Vector<T> x[Vectors];
    SSMC_UNROLL
    for (int j = 0; j < Vectors; ++j)
      x[j] = load(lines + starts[k] + j * lanes<T>);
    SSMC_UNROLL
    for (int i = 0; i < tall * Vectors; ++i)
      tile[i] = fma(filters[i / Vectors][k], x[i % Vectors], tile[i]);
  }
  SSMC_UNROLL
  for (int i = 0; i < tall * Vectors; ++i)
    store(sums + i / Vectors * 2 * short_tile<T> + i % Vectors * lanes<T>, tile[i]);
}

template <class T>
class Convolution {
public:
  Convolution(const WindowShape &shape, const T *w, Lines<T> source, Lines<T> target)
      : s(shape), w(w), source(source), target(target), depth(s.inputs * s.columns.taps) {
    constexpr Index l1_bytes = 24 << 10;
    tile = 2 * short_tile<T>;
    if (s.inputs * span(min(tile, s.columns.y)) * Index(sizeof(T)) > l1_bytes)
      tile = short_tile<T>;
  }

  /// One thread's workspace, for this problem and for any smaller one that suits.
  Index bytes() const { return Buffers(nullptr, min(depth, most_depth)).bytes; }

  [[gnu::noinline]] Status run(const Launch &launch) const {
    const Index tiles = ceil_div(s.columns.y, tile), items = s.batch * s.groups * tiles;
    const Index values = s.batch * s.groups * s.outputs * s.columns.y;
    const int parts = count_parts(launch, values * (depth / 32 + 1), items);
    if (launch.measuring(parts * bytes()))
      return nullptr;
    parallel(launch, parts, [&](int part) {
      const Buffers own(static_cast<char *>(launch.workspace) + part * bytes(), depth);
      const Range range = share(items, part, parts);
      for (Index item = range.begin; item < range.end; ++item) {
        const Index line = item / tiles, first = item % tiles * tile;
        compute(line / s.groups, line % s.groups, {first, min(first + tile, s.columns.y)}, own);
      }
    });
    return nullptr;
  }

private:
  struct Buffers {
    Buffers(char *memory, Index depth) {
      Allocator allocator{memory};
      sums = allocator.take<T>(tall * 2 * short_tile<T>);
      starts = allocator.take<Index>(depth);
      lines = allocator.take<T>(depth * 2 * (short_tile<T> + lanes<T>));
      bytes = allocator.used;
    }
    T *sums, *lines;
    Index *starts;
    Index bytes;
  };

  /// How far apart the taps are in a line, for a tile of `count` columns.
  Index tap_distance(Index count) const {
    return min(s.columns.dilation, round_up(count, lanes<T>));
  }
  Index span(Index count) const {
    return (s.columns.taps - 1) * tap_distance(count) + round_up(count, lanes<T>);
  }

  /// Loads these columns, with zeros outside the signal and in the lanes up to `room`.
  void fill(Index batch, Range channels, Range columns, Index room, T *lines, Index pitch) const {
    const Range inside{max(columns.begin, 0), min(columns.end, s.columns.x)};
    const Index before = inside.begin - columns.begin;
    if (inside.size() < columns.size())
      for (Index i = 0; i < channels.size(); ++i)
        clear(lines + i * pitch, room);
    else if (room > columns.size())
      for (Index i = 0; i < channels.size(); ++i)
        store(lines + i * pitch + room - lanes<T>, Vector<T>{});
    if (inside.size() > 0)
      source.transfer(source.stage, batch, inside, channels, lines + before, pitch);
  }

  void compute(Index batch, Index group, Range columns, const Buffers &own) const {
    const Index count = columns.size(), whole = round_up(count, lanes<T>), taps = s.columns.taps;
    const Index distance = tap_distance(count), pitch = pitch_for<T>(span(count));
    const Index first = columns.begin - s.columns.padding;
    const Range inputs{group * s.inputs, (group + 1) * s.inputs};
    if (distance == s.columns.dilation)
      fill(batch, inputs, {first, first + (taps - 1) * distance + count}, span(count), own.lines,
           pitch);
    else
      for (Index tap = 0, at = first; tap < taps; ++tap, at += s.columns.dilation)
        fill(batch, inputs, {at, at + count}, whole, own.lines + tap * distance, pitch);
    for (Index i = 0, tap = 0, start = 0; i < depth; ++i) {
      own.starts[i] = start + tap * distance;
      if (++tap == taps)
        tap = 0, start += pitch;
    }

    const Index end = (group + 1) * s.outputs;
    for (Index output = group * s.outputs; output < end; output += tall) {
      const T *filters[tall];
      for (int r = 0; r < tall; ++r)
        filters[r] = w + min(output + r, end - 1) * depth;
      for (Index column = 0; column < whole;) {
        const Index left = (whole - column) / lanes<T>, vectors = left == 4 ? 2 : min(left, wide);
        (vectors == 1   ? multiply_tile<1, T>
         : vectors == 2 ? multiply_tile<2, T>
                        : multiply_tile<wide, T>)(filters, own.lines + column, own.starts, depth,
                                                  own.sums + column);
        column += vectors * lanes<T>;
      }
      target.transfer(target.stage, batch, columns, {output, min(output + tall, end)}, own.sums,
                      2 * short_tile<T>);
    }
  }

  const WindowShape &s;
  const T *w;
  Lines<T> source, target;
  Index depth, tile;
};

} // namespace ssmc::cpu::windows::narrow
