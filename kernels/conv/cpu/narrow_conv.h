// direct_conv along one axis with a stride of one, for few channels and stages that run along that
// axis. With so few channels, turning tiles round and packing the filter would take as long as the
// products, so the lanes hold neighbouring columns instead.
//
// Layout     `load` fills one line for each channel of x, with the columns that a tile reads. If
//            the dilation exceeds the tile, the line leaves out the gaps between the taps. The
//            filter is read where it lies. So is x, away from its padding, if `load` only copies.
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

/// The filters of a register tile's channels, and how far apart x has its channels and its taps.
template <class T>
struct Filters {
  const T *rows[tall];
  Index depth, taps, pitch, distance;
};

/// Computes `count` neighbouring register tiles.
template <int Vectors, class T>
[[gnu::noinline]] void multiply_tiles(const Filters<T> &given, const T *x, T *sums, Index count) {
  const Filters<T> w = given;
  for (; count > 0; --count, x += Vectors * lanes<T>, sums += Vectors * lanes<T>) {
    Vector<T> tile[tall * Vectors] = {};
    const T *channel = x;
    for (Index k = 0; k < w.depth; channel += w.pitch) {
      const T *line = channel;
      const Index end = k + w.taps;
      do {
        __asm__("" : "+r"(k)); // Or each filter would get a pointer that moves.
        Vector<T> columns[Vectors];
        SSMC_UNROLL
        for (int j = 0; j < Vectors; ++j)
          columns[j] = load(line + j * lanes<T>);
        SSMC_UNROLL
        for (int j = 0; j < tall * Vectors; ++j)
          tile[j] = fma(w.rows[j / Vectors][k], columns[j % Vectors], tile[j]);
        line += w.distance;
      } while (++k != end);
    }
    SSMC_UNROLL
    for (int j = 0; j < tall * Vectors; ++j)
      store(sums + j / Vectors * 2 * short_tile<T> + j % Vectors * lanes<T>, tile[j]);
  }
}

/// Computes `count` columns, and reads none past `readable`: the last tile overlaps the one before.
template <class T>
void multiply_line(const Filters<T> &w, const T *x, T *sums, Index count, Index readable) {
  const Index vectors = ceil_div(count, lanes<T>);
  // A tile of one vector would wait for its own sums, so two tiles of two take its place.
  const Index last = vectors == 1 ? 1 : vectors % wide == 0 ? wide : 2;
  const Index before = vectors - last, at = readable - last * lanes<T>;
  multiply_tiles<wide>(w, x, sums, before / wide);
  if (const Index column = before / wide * wide * lanes<T>; before % wide != 0)
    multiply_tiles<2>(w, x + column, sums + column, 1);
  (last == 1   ? multiply_tiles<1, T>
   : last == 2 ? multiply_tiles<2, T>
               : multiply_tiles<wide, T>)(w, x + at, sums + at, 1);
}

/// The operand of a stage that only copies it. `data` is null for any other stage.
template <class T>
struct Operand {
  const T *data;
  Index batch, channel;
};

/// An empty run that notes where a stage reads.
template <class T>
struct AddressRun {
  static constexpr int count = 0;
  const T **address;

  template <class Stored>
  SSMC_INLINE void touch(const Stored *p) const {
    if constexpr (same<T, Stored>)
      *address = p;
  }
};

template <class T, class Load>
Operand<T> operand_of(const Load &load, const WindowShape &s) {
  const auto address = [&](Index batch, Index channel) {
    const T *found = nullptr;
    if constexpr (requires { Load::copies; })
      load(AddressRun<T>{&found}, batch, 0, channel, Nothing{}, Give<T>{nullptr});
    return found;
  };
  // With more outputs, x is read so often that a compact copy pays.
  if (s.outputs > most_outputs / 2)
    return {};
  const T *const first = address(0, 0);
  return {first, address(s.batch > 1, 0) - first, address(0, s.groups * s.inputs > 1) - first};
}

template <class T>
class Convolution {
public:
  Convolution(const WindowShape &shape, const T *w, Operand<T> x, Lines<T> source, Lines<T> target)
      : s(shape), w(w), x(x), source(source), target(target), depth(s.inputs * s.columns.taps) {
    constexpr Index l1_bytes = 24 << 10;
    tile = 2 * short_tile<T>;
    if (!x.data && s.inputs * span(min(tile, s.columns.y)) * Index(sizeof(T)) > l1_bytes)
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
      lines = allocator.take<T>(depth * 2 * (short_tile<T> + lanes<T>));
      bytes = allocator.used;
    }
    T *sums, *lines;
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

  /// Where a tile's first column is, and how far apart its channels and its taps are.
  struct Source {
    const T *data;
    Index pitch, distance;
  };

  Source source_of(Index batch, Range inputs, Range columns, T *lines) const {
    const Index count = columns.size(), taps = s.columns.taps, dilation = s.columns.dilation;
    const Index first = columns.begin - s.columns.padding,
                last = first + (taps - 1) * dilation + count;
    if (x.data && first >= 0 && last <= s.columns.x &&
        (count % lanes<T> == 0 || count > wide * lanes<T>))
      return {x.data + batch * x.batch + inputs.begin * x.channel + first, x.channel, dilation};
    const Index distance = tap_distance(count), pitch = pitch_for<T>(span(count));
    if (distance == dilation)
      fill(batch, inputs, {first, last}, span(count), lines, pitch);
    else
      for (Index tap = 0, at = first; tap < taps; ++tap, at += dilation)
        fill(batch, inputs, {at, at + count}, distance, lines + tap * distance, pitch);
    return {lines, pitch, distance};
  }

  void compute(Index batch, Index group, Range columns, const Buffers &own) const {
    const Source from =
        source_of(batch, {group * s.inputs, (group + 1) * s.inputs}, columns, own.lines);
    Filters<T> filters{{}, depth, s.columns.taps, from.pitch, from.distance};
    const Index count = columns.size(), end = (group + 1) * s.outputs;
    const Index readable = from.data == own.lines ? round_up(count, lanes<T>) : count;
    for (Index output = group * s.outputs; output < end; output += tall) {
      for (int r = 0; r < tall; ++r)
        filters.rows[r] = w + min(output + r, end - 1) * depth;
      multiply_line(filters, from.data, own.sums, count, readable);
      target.transfer(target.stage, batch, columns, {output, min(output + tall, end)}, own.sums,
                      2 * short_tile<T>);
    }
  }

  const WindowShape &s;
  const T *w;
  Operand<T> x;
  Lines<T> source, target;
  Index depth, tile;
};

} // namespace ssmc::cpu::windows::narrow
