// How the direct convolutions divide their work, and how a tile of a signal passes through a stage.
//
// A tile holds [image][row][column][channel], with its margins of zeros. A stage that runs along
// channels reads or writes it in place, and one that runs along columns through a transpose in L1.
// The channels that are computed are cut into panels, as wide as the register tile.
#pragma once

#include "product/cpu/gemm_pack.h"
#include "support/cpu/interleaved.h"

namespace ssmc::cpu::windows {

/// Splits `count` evenly into the fewest pieces of at most `limit`, and returns their size.
constexpr Index even(Index count, Index limit) {
  return ceil_div(count, ceil_div(count, max(limit, 1)));
}

constexpr Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

/// Part of a signal. Its rows and columns may reach outside the signal.
struct Box {
  Range images, rows, columns;
  Index places() const { return images.size() * rows.size() * columns.size(); }
};

/// One axis of a convolution, or of its adjoint. It computes a target from a source.
struct Axis : WindowAxis {
  bool adjoint;

  Index sources() const { return adjoint ? y : x; }
  Index targets() const { return adjoint ? x : y; }
  Index reach() const { return (taps - 1) * dilation; }

  /// The places of the source that these targets read.
  Range source_of(Range of) const {
    if (!adjoint)
      return {of.begin * stride - padding, (of.end - 1) * stride - padding + reach() + 1};
    return {floor_div(of.begin + padding - reach(), stride), (of.end - 1 + padding) / stride + 1};
  }
  /// The most that this many targets read.
  Index span(Index count) const {
    return adjoint ? (count - 1 + reach()) / stride + 2 : (count - 1) * stride + reach() + 1;
  }
};

/// The panels of the target's channels, and the channels of the source that each reads. The lanes
/// of a depthwise convolution are its groups.
template <class T, bool Depthwise>
struct Panels {
  static constexpr Index width = tile_columns<T>;
  Index groups, reads, writes; ///< The last two count one group's channels.

  Index per_group() const { return ceil_div(writes, width); }
  Index count() const { return Depthwise ? ceil_div(groups, width) : groups * per_group(); }

  Range target(Index panel) const {
    if constexpr (Depthwise)
      return {panel * width, min(groups, (panel + 1) * width)};
    const Index start = panel / per_group() * writes, own = panel % per_group() * width;
    return {start + own, start + min(writes, own + width)};
  }
  Range source(Index panel) const {
    const Index start = panel / per_group() * reads;
    return Depthwise ? target(panel) : Range{start, start + reads};
  }
  Range target(Range all) const { return {target(all.begin).begin, target(all.end - 1).end}; }
  Range source(Range all) const { return {source(all.begin).begin, source(all.end - 1).end}; }

  /// The most channels of the source that a block of `size` panels reads.
  Index sources_of(Index size) const {
    if constexpr (Depthwise)
      return min(groups, size * width);
    return reads * min(groups, ceil_div(size, per_group()) + (size % per_group() != 0));
  }
};

/// The distance between the places of a tile. It keeps neighbours in different cache sets.
template <class T>
constexpr Index pitch_for(Index channels) {
  const Index whole = round_up(channels, lanes<T>);
  return channels < lanes<T> ? channels : whole + (whole * sizeof(T) % 512 == 0 ? lanes<T> : 0);
}

/// The values that a tile of this many places needs, with room for whole vectors at its end.
template <class T>
constexpr Index tile_values(Index places, Index pitch) {
  return (places + lanes<T>)*pitch + tile_columns<T>;
}

/// Cuts the targets into tiles whose sources fit in L2 beside them.
struct Tiling {
  Index batch;
  Axis down, across;
  Index most_targets, most_sources; ///< These depend on neither the batch nor the lengths.
  Index images, rows, columns;

  /// The bytes are those of one place. It makes `wanted` tiles, if they can still fill a few
  /// strips.
  Tiling(Index batch, Axis down, Axis across, Index source_bytes, Index target_bytes, Index wanted)
      : batch(batch), down(down), across(across) {
    constexpr Index budget = 384 << 10, fewest = 4 * tile_rows, few = 224, many = 1024;
    const Index spread = down.adjoint ? 1 : down.stride * across.stride;
    const Index phases = down.adjoint ? down.stride * across.stride : 1;
    // A tile much shorter than the filter's reach would load mostly margins.
    most_targets = max(max(min(budget / (source_bytes * spread + target_bytes), many), few),
                       max(fewest * phases, min(across.reach(), 4 * many)));
    most_sources = 2 * most_targets * spread + 2 * down.span(1) * across.span(tile_rows);
    const Index all = batch * down.targets() * across.targets();
    for (Index limit = min(most_targets, max(ceil_div(all, wanted), fewest * phases));;
         limit = limit * 3 / 4) {
      const Index band = min(down.targets(), down.taps > 1 ? 4 : 1);
      columns = even(across.targets(), limit / band);
      rows = even(down.targets(), limit / columns);
      images = even(batch, limit / (rows * columns));
      if (sources() <= most_sources)
        break;
    }
  }

  Index targets() const { return images * rows * columns; }
  Index sources() const { return images * down.span(rows) * across.span(columns); }
  Index count() const {
    return ceil_div(batch, images) * ceil_div(down.targets(), rows) *
           ceil_div(across.targets(), columns);
  }

  Box target(Index tile) const {
    const auto next = [&](Index total, Index size) {
      const Index pieces = ceil_div(total, size), first = tile % pieces * size;
      tile /= pieces;
      return Range{first, min(total, first + size)};
    };
    const Range along = next(across.targets(), columns), band = next(down.targets(), rows);
    return {next(batch, images), band, along};
  }
  Box source(const Box &of) const {
    return {of.images, down.source_of(of.rows), across.source_of(of.columns)};
  }
};

/// A signal's stage behind a function pointer, which keeps the kernels from being compiled for
/// each.
template <class T>
struct Signal {
  const void *stage;
  /// Fills or takes some columns of one row, which is counted through the batch.
  void (*transfer)(const void *, Index row, Range columns, Range channels, T *tile, Index pitch);
  Index height, length;

  /// Loads a tile, with zeros outside the signal.
  [[gnu::noinline]] void load(const Box &box, Range channels, T *tile, Index pitch) const {
    const Index width = box.columns.size(), first = box.columns.begin;
    const Range inside{max(first, 0), min(box.columns.end, length)};
    for (Index image = box.images.begin; image < box.images.end; ++image)
      for (Index row = box.rows.begin; row < box.rows.end; ++row, tile += width * pitch) {
        if (row < 0 || row >= height || inside.size() <= 0) {
          clear(tile, width * pitch);
          continue;
        }
        clear(tile, (inside.begin - first) * pitch);
        transfer(stage, image * height + row, inside, channels,
                 tile + (inside.begin - first) * pitch, pitch);
        clear(tile + (inside.end - first) * pitch, (box.columns.end - inside.end) * pitch);
      }
  }

  void store(const Box &box, Range channels, T *tile, Index pitch) const {
    for (Index image = box.images.begin; image < box.images.end; ++image)
      for (Index row = box.rows.begin; row < box.rows.end; ++row) {
        transfer(stage, image * height + row, box.columns, channels, tile, pitch);
        tile += box.columns.size() * pitch;
      }
  }
};

/// to[c * to_stride + r] = from[r * from_stride + c]. Unless a side is very short, it writes whole
/// squares. What that puts past a place or a row is later overwritten.
template <class T>
[[gnu::noinline]] void turn(const T *from, Index from_stride, T *to, Index to_stride, Index rows,
                            Index columns) {
  if (rows == 1 && to_stride == 1)
    __builtin_memcpy(to, from, columns * sizeof(T));
  else if (rows < lanes<T> / 4)
    product::copy_elements(from, from_stride, 1, to, 1, to_stride, rows, columns);
  else if (columns < lanes<T> / 4)
    product::copy_elements(from, 1, from_stride, to, to_stride, 1, columns, rows);
  else
    transpose_padded(from, from_stride, to, to_stride, rows, columns);
}

/// A stage that runs along columns, and fills or takes one line of them for each channel.
template <class T>
struct Lines {
  const void *stage;
  void (*transfer)(const void *, Index row, Range columns, Range channels, T *lines, Index pitch);
};

template <class T, bool Fills, class Stage>
[[gnu::noinline]] void transfer_lines(const void *erased, Index row, Range columns, Range channels,
                                      T *lines, Index pitch) {
  const Stage &given = *static_cast<const Stage *>(erased), stage = given;
  for (Index channel = channels.begin; channel < channels.end; ++channel, lines += pitch) {
    Index done = 0;
    if constexpr (!Fills)
      done = take_interleaved<T>(given, columns.size(), row, columns.begin, channel, {lines});
    if (done < columns.size())
      transfer<Fills>(stage, Run{int(columns.size() - done)}, row, columns.begin + done, channel,
                      lines + done);
  }
}

template <class T, bool Fills, class Stage>
void transfer_row(const void *erased, Index row, Range columns, Range channels, T *tile,
                  Index pitch) {
  if constexpr (Stage::inner == 2) {
    const Stage stage = *static_cast<const Stage *>(erased);
    for (Index column = columns.begin; column < columns.end; ++column, tile += pitch)
      transfer<Fills>(stage, Run{int(channels.size())}, row, column, channels.begin, tile);
  } else {
    constexpr Index longest = 1024 / sizeof(T), line = longest + lanes<T>;
    alignas(64) T lines[lanes<T> * line];
    for (Index column = columns.begin; column < columns.end; column += longest)
      for (Index first = 0; first < channels.size(); first += lanes<T>) {
        const Index count = min(longest, columns.end - column),
                    some = min(lanes<T>, channels.size() - first);
        T *const square = tile + (column - columns.begin) * pitch + first;
        if constexpr (!Fills)
          turn(square, pitch, lines, line, count, some);
        transfer_lines<T, Fills, Stage>(erased, row, {column, column + count},
                                        {channels.begin + first, channels.begin + first + some},
                                        lines, line);
        if constexpr (Fills)
          turn(lines, line, square, pitch, some, count);
      }
  }
}

template <class T, bool Fills, class Stage>
Signal<T> signal_of(const Stage &stage, Index height, Index length) {
  return {&stage, transfer_row<T, Fills, Stage>, height, length};
}

} // namespace ssmc::cpu::windows
