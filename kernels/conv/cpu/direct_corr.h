// direct_corr: w[o, i, t] = sum over b and p of y[b, o, p] x[b, i, p * stride - padding + t *
// dilation] for the channels i of o's group. It is the gradient of direct_conv's filter.
//
// Layout     The stages fill a tile of each signal (window_tiles.h). The register tile has taps and
//            channels of x as its rows and channels of y as its lanes, and sums over the tile's
//            places. Its sums are [slice][panel][tap][channel][lane] until a last pass writes w.
// Ownership  A thread has a block of panels and a slice of the tiles. Slices are added in order.
//            With a single slice, it writes each block of w at once, while the sums are in cache.
// Cost       2 * taps * channels operations for each value of y. x is loaded once for each block.
#pragma once

#include "conv/cpu/window_products.h"
#include "conv/cpu/window_tiles.h"

namespace ssmc::cpu {
namespace windows {

template <class T, bool Depthwise>
class Correlation {
public:
  static constexpr Index width = tile_columns<T>;

  Correlation(const WindowShape &s, Signal<T> y, Signal<T> x, T *w)
      : y(y), x(x), w(w), panels{s.groups, s.inputs, s.outputs}, taps(s.rows.taps * s.columns.taps),
        depth(taps * s.inputs), panel_values(round_up(depth, short_strip) * width),
        block(even(panels.count(), most_panels())), x_pitch(pitch_for<T>(panels.sources_of(block))),
        y_pitch(pitch_for<T>(min(block * width, s.groups * s.outputs + lanes<T> - 1))),
        tiling(s.batch, {s.rows, false}, {s.columns, false}, x_pitch * sizeof(T),
               y_pitch * sizeof(T), ceil_div(4, blocks())) {}

  Status run(const Launch &launch) const {
    const Index values = panels.count() * panel_values, block_values = block * panel_values;
    const int threads =
        count_parts(launch, tiling.count() * tiling.targets() * (values / 32 + width),
                    tiling.count() * blocks());
    // With small sums, each thread can have a slice, and so exactly its share.
    const auto slices_for = [&](Index sharing) {
      return values * sizeof(T) <= 512 << 10 ? sharing : ceil_div(sharing, blocks());
    };
    const Index slices = min(slices_for(threads), tiling.count()), items = slices * blocks();
    const Index each = Buffers(*this, nullptr, tiling.sources(), tiling.targets()).bytes;
    if (launch.covers_smaller)
      launch.measuring(
          max(slices_for(launch.threads) * values, launch.threads * block_values) * sizeof(T) +
          launch.threads * Buffers(*this, nullptr, tiling.most_sources, tiling.most_targets).bytes);
    const int parts = int(min(threads, items));
    const Index sum_values = slices == 1 ? parts * block_values : slices * values;
    // A run with fewer threads may have a single slice.
    if (launch.measuring(max(sum_values, parts * block_values) * sizeof(T) + threads * each))
      return nullptr;

    T *const sums = static_cast<T *>(launch.workspace);
    parallel(launch, parts, [&](int part) {
      const Buffers own(*this, reinterpret_cast<char *>(sums + sum_values) + part * each,
                        tiling.sources(), tiling.targets());
      clear(own.x, own.y - own.x + tile_values<T>(tiling.targets(), y_pitch));
      const Range range = share(items, part, parts);
      for (Index item = range.begin; item < range.end; ++item) {
        const Index slice = item / blocks(), first = item % blocks() * block;
        const Range some{first, min(panels.count(), first + block)};
        T *const to =
            sums + (slices == 1 ? part * block_values : slice * values + first * panel_values);
        accumulate(share(tiling.count(), slice, slices), some, to, own);
        for (Index panel = first; slices == 1 && panel < some.end; ++panel)
          write(panels.target(panel), to + (panel - first) * panel_values, 1, 0);
      }
    });
    if (slices == 1)
      return nullptr;
    const int writers = count_parts(launch, slices * values, panels.count());
    parallel(launch, writers, [&](int part) {
      const Range own = share(panels.count(), part, writers);
      for (Index panel = own.begin; panel < own.end; ++panel)
        write(panels.target(panel), sums + panel * panel_values, slices, values);
    });
    return nullptr;
  }

private:
  struct Buffers {
    Buffers(const Correlation &c, char *memory, Index sources, Index targets) {
      Allocator allocator{memory};
      x = allocator.take<T>(tile_values<T>(sources, c.x_pitch));
      y = allocator.take<T>(tile_values<T>(targets, c.y_pitch));
      starts = allocator.take<Index>(c.depth + short_strip);
      places = allocator.take<Index>(c.depth + short_strip);
      bytes = allocator.used;
    }
    T *x, *y;
    Index *starts, *places;
    Index bytes;
  };

  /// In a block, so that its sums stay in cache.
  Index most_panels() const {
    const size_t bytes = panel_values * sizeof(T);
    if (bytes > 512 << 10)
      return 1;
    return Depthwise || bytes > 128 << 10 ? 2 : 4;
  }
  Index blocks() const { return ceil_div(panels.count(), block); }

  /// Where each row of the sums starts in a tile of x that has this many columns.
  void list_rows(Index columns, const Buffers &own) const {
    Index row = 0;
    for (Index i = 0; i < tiling.down.taps; ++i)
      for (Index j = 0; j < tiling.across.taps; ++j)
        for (Index channel = 0; channel < panels.reads; ++channel)
          own.starts[row++] =
              (i * tiling.down.dilation * columns + j * tiling.across.dilation) * x_pitch + channel;
    clear(own.starts + depth, short_strip);
    for (row = 0; row < depth + short_strip; ++row)
      own.places[row] = row * width;
  }

  [[gnu::noinline]] void accumulate(Range tiles, Range some, T *sums, const Buffers &own) const {
    Index listed = 0;
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      const Box box = tiling.target(tile), from = tiling.source(box);
      x.load(from, panels.source(some), own.x, x_pitch);
      y.load(box, panels.target(some), own.y, y_pitch);
      if (listed != from.columns.size())
        list_rows(listed = from.columns.size(), own);
      const Index x_row = from.columns.size() * x_pitch, y_row = box.columns.size() * y_pitch;
      for (Index panel = some.begin; panel < some.end; ++panel) {
        const Product<T> product{
            own.x + (panels.source(panel).begin - panels.source(some).begin),
            own.y + (panels.target(panel).begin - panels.target(some).begin),
            sums + (panel - some.begin) * panel_values,
            {{box.images.size(), from.rows.size() * x_row, box.rows.size() * y_row},
             {box.rows.size(), tiling.down.stride * x_row, y_row},
             {box.columns.size(), tiling.across.stride * x_pitch, y_pitch}},
            tile > tiles.begin};
        multiply_panel<Depthwise>(product, own.starts, own.places, depth,
                                  panels.target(panel).size());
      }
    }
  }

  /// Adds up the slices of one panel, and turns its lanes into lines of the filter.
  [[gnu::noinline]] void write(Range channels, const T *sums, Index slices, Index pitch) const {
    for (Index line = channels.begin; line < channels.end; line += lanes<T>, sums += lanes<T>) {
      Index tap = 0, channel = 0;
      for (Index first = 0; first < depth; first += lanes<T>) {
        alignas(64) T square[lanes<T> * lanes<T>] = {};
        const Index count = min(lanes<T>, depth - first),
                    lines = min(lanes<T>, channels.end - line);
        for (Index i = 0; i < count; ++i) {
          const T *const row = sums + (tap * panels.reads + channel) * width;
          Vector<T> total = load(row);
          for (Index slice = 1; slice < slices; ++slice)
            total += load(row + slice * pitch);
          store(square + i * lanes<T>, total);
          if (++tap == taps)
            tap = 0, ++channel;
        }
        T *const to = w + line * depth + first;
        if (count == lanes<T> && lines == lanes<T>)
          transpose_padded(square, lanes<T>, to, depth, count, lines);
        else
          product::copy_elements(square, 1, lanes<T>, to, depth, 1, lines, count);
      }
    }
  }

  Signal<T> y, x;
  T *w;
  Panels<T, Depthwise> panels;
  Index taps, depth, panel_values, block, x_pitch, y_pitch;
  Tiling tiling;
};

} // namespace windows

template <class T, bool Depthwise, class Y, class X>
Status direct_corr(const Launch &launch, WindowShape s, const Y &y, const X &x, T *w) {
  return windows::Correlation<T, Depthwise>(
             s, windows::signal_of<T, true>(y, s.rows.y, s.columns.y),
             windows::signal_of<T, true>(x, s.rows.x, s.columns.x), w)
      .run(launch);
}

} // namespace ssmc::cpu
