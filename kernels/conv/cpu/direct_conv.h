// direct_conv: y[b, o, p] = sum over i and t of w[o, i, t] x[b, i, p * stride - padding + t *
// dilation] for the channels i of o's group. With `Adjoint`, it gives x from y by the transposed
// sum.
//
// Layout     The filter is packed once, as [panel][tap][channel][lane]. With a single tile, each
//            block of it is packed just before its use, and stays in L2. `load` fills one tile of
//            the source at a time (window_tiles.h), which the register tile reads in place: no
//            window is copied. `store` takes the target's tile. Both stay in L2. The adjoint takes
//            each phase of its stride by itself, with the taps that reach it, so it multiplies no
//            inserted zero.
//            A target with too few channels to fill a vector has the source's in its lanes instead.
// Ownership  A thread has a contiguous range of (tile, block of panels).
// Cost       2 * taps * channels operations for each value. `load` runs again for a tile's margins.
//
// Few channels along one axis go to narrow_conv.h instead.
#pragma once

#include "common/packed_weights.h"
#include "conv/cpu/narrow_conv.h"
#include "conv/cpu/window_products.h"
#include "conv/cpu/window_tiles.h"

namespace ssmc::cpu {
namespace windows {

/// The targets of a tile, along one axis, that use the same taps.
struct Phase {
  Index first, step, count;  ///< The targets, counted from the tile's first.
  Index source, source_step; ///< Where the first tap of each reads, from the source's first.
  Index first_tap, tap_step, taps;
  Index tap_distance; ///< In the source, from one of those taps to the next.

  static Index count_of(const Axis &axis, Range targets) {
    return axis.adjoint ? min(axis.stride, targets.size()) : 1;
  }

  Phase(const Axis &axis, Range targets, Index number)
      : first(number), step(1), count(targets.size()), source(0), source_step(axis.stride),
        first_tap(0), tap_step(1), taps(axis.taps), tap_distance(axis.dilation) {
    if (!axis.adjoint)
      return;
    const Index place = targets.begin + number + axis.padding;
    while (tap_step * axis.dilation % axis.stride != 0)
      ++tap_step;
    while (first_tap < axis.taps && (place - first_tap * axis.dilation) % axis.stride != 0)
      ++first_tap;
    step = axis.stride;
    count = ceil_div(targets.size() - number, step);
    source = (place - first_tap * axis.dilation) / step - axis.source_of(targets).begin;
    source_step = 1;
    taps = ceil_div(axis.taps - first_tap, tap_step);
    tap_distance = -tap_step * axis.dilation / step;
  }
};

template <class T, class In, bool Depthwise>
class Convolution {
public:
  static constexpr Index width = tile_columns<T>;

  Convolution(const WindowShape &s, bool adjoint, const In *w, Signal<T> source, Signal<T> target)
      : adjoint(adjoint), w(w), source(source), target(target),
        panels{s.groups, adjoint ? s.outputs : s.inputs, adjoint ? s.inputs : s.outputs},
        taps(s.rows.taps * s.columns.taps), depth(taps * panels.reads),
        block(even(panels.count(), Depthwise ? 2 : min(4, (512 << 10) / panel_bytes()))),
        source_pitch(pitch_for<T>(panels.sources_of(block))),
        target_pitch(pitch_for<T>(min(block * width, s.groups * panels.writes + width - 1))),
        tiling(s.batch, {s.rows, adjoint}, {s.columns, adjoint}, source_pitch * sizeof(T),
               target_pitch * sizeof(T), ceil_div(16, blocks())),
        sums_lanes(!Depthwise && s.groups == 1 && panels.writes <= lanes<T> / 4 &&
                   panels.reads >= lanes<T>) {}

  Status run(const Launch &launch) const {
    const Index items = tiling.count() * blocks(), values = panels.count() * depth * width;
    const int parts = count_parts(
        launch, tiling.count() * tiling.targets() * (values / 32 + panels.count() * width), items);
    const Index block_values = block * depth * width;
    const bool has_one_tile = tiling.count() == 1 && !sums_lanes;
    const Index filter_bytes =
        whole_lines<T>(has_one_tile ? parts * block_values : values) * sizeof(T);
    const Index each = buffers(nullptr).bytes;
    if (launch.covers_smaller)
      launch.measuring(whole_lines<T>(blocks() * block_values) * sizeof(T) +
                       launch.threads *
                           Buffers(*this, nullptr, tiling.most_sources, tiling.most_targets).bytes);
    if (launch.measuring(filter_bytes + parts * each))
      return nullptr;

    // A product's packings have the first forms.
    const Packed<T> kept = packed_weights<T>(
        launch, {w, {2 + adjoint, Depthwise, panels.groups, panels.reads, panels.writes, taps}},
        whole_lines<T>(values));
    T *const packed = kept.data ? kept.data : static_cast<T *>(launch.workspace);
    const int packers = count_parts(launch, values, panels.count());
    const bool packs_on_use = has_one_tile && !kept.data;
    if (!kept.is_filled && !packs_on_use)
      parallel(launch, packers, [&](int part) {
        const Range own = share(panels.count(), part, packers);
        pack(own, packed + own.begin * depth * width);
      });
    parallel(launch, parts, [&](int part) {
      compute(share(items, part, parts), packs_on_use ? packed + part * block_values : packed,
              packs_on_use,
              buffers(static_cast<char *>(launch.workspace) + filter_bytes + part * each));
    });
    return nullptr;
  }

private:
  struct Buffers {
    Buffers(const Convolution &c, char *memory, Index sources, Index targets) {
      Allocator allocator{memory};
      source = allocator.take<T>(tile_values<T>(sources, c.source_pitch));
      target = allocator.take<T>(tile_values<T>(targets, c.target_pitch));
      starts = allocator.take<Index>(targets + tile_rows);
      places = allocator.take<Index>(targets + tile_rows);
      bytes = allocator.used;
    }
    T *source, *target;
    Index *starts, *places;
    Index bytes;
  };

  Buffers buffers(char *memory) const {
    return {*this, memory, tiling.sources(), tiling.targets()};
  }
  Index panel_bytes() const { return depth * width * Index(sizeof(T)); }
  Index blocks() const { return ceil_div(panels.count(), block); }

  /// For each of `count` neighbours in each of `lines` lines of the filter, makes the lines the
  /// lanes of one packed row. The neighbours run through the taps, and then on to the next channel.
  [[gnu::noinline]] void pack_lines(const In *from, Index pitch, Index lines, Index count,
                                    T *to) const {
    const In *const end = w + panels.groups * panels.writes * depth;
    Index tap = 0;
    for (Index first = 0; first < count; first += lanes<T>) {
      Vector<T> square[lanes<T>] = {};
      if (lines == lanes<T> && from + (lines - 1) * pitch + first + lanes<T> <= end) {
        SSMC_UNROLL
        for (int i = 0; i < lanes<T>; ++i)
          square[i] = product::load_widened<T>(from + i * pitch + first);
      } else {
        alignas(64) T edge[lanes<T> * lanes<T>] = {};
        product::copy_elements(from + first, pitch, 1, edge, lanes<T>, 1, lines,
                               min(lanes<T>, count - first));
        SSMC_UNROLL
        for (int i = 0; i < lanes<T>; ++i)
          square[i] = load(edge + i * lanes<T>);
      }
      transpose_square(square);
      SSMC_UNROLL
      for (int i = 0; i < lanes<T>; ++i)
        if (first + i < count) {
          store(to + tap * panels.reads * width, square[i]);
          if (++tap == taps)
            tap = 0, to += width;
        }
    }
  }

  /// [target channel][tap][source channel], with zeros up to whole vectors.
  void pack_by_source(T *to) const {
    const Index row = round_up(panels.reads, lanes<T>);
    clear(to, panels.writes * taps * row);
    for (Index i = 0; i < panels.writes; ++i, to += taps * row)
      product::copy_elements(w + i * (adjoint ? taps : depth), 1,
                             taps * (adjoint ? panels.writes : 1), to, row, 1, taps, panels.reads);
  }

  void pack(Index panel, T *to) const {
    if (sums_lanes)
      return pack_by_source(to);
    const Range channels = panels.target(panel);
    for (Index first = channels.begin; first < channels.end; first += lanes<T>, to += lanes<T>) {
      const Index lines = min(lanes<T>, channels.end - first);
      if (!adjoint || Depthwise) {
        pack_lines(w + first * depth, depth, lines, depth, to);
        continue;
      }
      const Range read = panels.source(panel);
      const Index pitch = panels.writes * taps;
      const In *from = w + read.begin * pitch + first % panels.writes * taps;
      for (Index i = 0; i < read.size(); ++i, from += pitch) {
        constexpr Index ahead = 8; // The runs lie too far apart for the processor to foresee.
        for (Index at = 0; i + ahead < read.size() && at < lines * taps;
             at += line_bytes / sizeof(In))
          __builtin_prefetch(from + ahead * pitch + at);
        pack_lines(from, taps, lines, taps, to + i * width);
      }
    }
  }

  void pack(Range some, T *to) const {
    for (Index panel = some.begin; panel < some.end; ++panel, to += depth * width)
      pack(panel, to);
  }

  [[gnu::noinline]] void compute(Range items, T *packed, bool packs_on_use,
                                 const Buffers &own) const {
    if (Depthwise || sums_lanes) // Their spare lanes are multiplied too.
      clear(own.source, own.target - own.source);
    Index loaded_tile = -1;
    Range loaded{};
    for (Index item = items.begin; item < items.end; ++item) {
      const Index tile = item / blocks(), first = item % blocks() * block;
      const Range some{first, min(panels.count(), first + block)}, read = panels.source(some);
      const Box box = tiling.target(tile);
      if (tile != loaded_tile || read.begin != loaded.begin || read.end != loaded.end)
        source.load(tiling.source(box), read, own.source, source_pitch);
      loaded_tile = tile;
      loaded = read;
      T *const filter = packs_on_use ? packed : packed + first * depth * width;
      if (packs_on_use)
        pack(some, filter);
      for (Index i = 0; i < Phase::count_of(tiling.down, box.rows); ++i)
        for (Index j = 0; j < Phase::count_of(tiling.across, box.columns); ++j)
          multiply(box, {tiling.down, box.rows, i}, {tiling.across, box.columns, j}, some, filter,
                   own);
      target.store(box, panels.target(some), own.target, target_pitch);
    }
  }

  /// A panel stores whole vectors, whose spare lanes the next one then overwrites.
  void multiply(const Box &box, const Phase &down, const Phase &across, Range some, const T *packed,
                const Buffers &own) const {
    const Box from = tiling.source(box);
    Index count = 0;
    for (Index image = 0; image < box.images.size(); ++image)
      for (Index i = 0; i < down.count; ++i) {
        const Index read = image * from.rows.size() + down.source + i * down.source_step;
        const Index written = image * box.rows.size() + down.first + i * down.step;
        for (Index j = 0; j < across.count; ++j, ++count) {
          own.starts[count] =
              (read * from.columns.size() + across.source + j * across.source_step) * source_pitch;
          own.places[count] =
              (written * box.columns.size() + across.first + j * across.step) * target_pitch;
        }
      }
    for (Index spare = count; spare < count + tile_rows; ++spare) {
      own.starts[spare] = own.starts[count - 1];
      own.places[spare] = box.places() * target_pitch; // Nothing reads this one.
    }

    const Index tap = sums_lanes ? round_up(panels.reads, lanes<T>) : panels.reads * width;
    const Index row_of_taps = tiling.across.taps * tap;
    Loop rows{down.taps, down.tap_distance * from.columns.size() * source_pitch,
              down.tap_step * row_of_taps},
        columns{across.taps, across.tap_distance * source_pitch, across.tap_step * tap},
        channels{panels.reads, 1, width};
    packed += down.first_tap * row_of_taps + across.first_tap * tap;
    if (sums_lanes) {
      for (Index channel = 0; channel < panels.writes; ++channel, packed += taps * tap) {
        T *const vectors = own.target + lanes<T>;
        multiply_panel<true, T>({own.source,
                                 packed,
                                 vectors,
                                 {rows, columns, {tap / lanes<T>, lanes<T>, lanes<T>}},
                                 false},
                                own.starts, own.places, count, lanes<T>);
        for (Index i = 0; i < count; ++i)
          own.target[own.places[i] + channel] = sum_of_lanes(load(vectors + own.places[i]));
      }
      return;
    }
    if (channels.count == 1) {
      channels = columns;
      columns.count = 1;
    } else if (columns.x == channels.count && columns.y == tap) {
      channels.count *= columns.count;
      columns.count = 1;
    }
    for (Index panel = some.begin; panel < some.end; ++panel) {
      const Product<T> product{
          own.source + (panels.source(panel).begin - panels.source(some).begin),
          packed + (panel - some.begin) * depth * width,
          own.target + (panels.target(panel).begin - panels.target(some).begin),
          {rows, columns, channels},
          false};
      multiply_panel<Depthwise>(product, own.starts, own.places, count,
                                panels.target(panel).size());
    }
  }

  bool adjoint;
  const In *w;
  Signal<T> source, target;
  Panels<T, Depthwise> panels;
  Index taps, depth, block, source_pitch, target_pitch;
  Tiling tiling;
  bool sums_lanes; ///< Whether the lanes are channels of the source, which are summed at the end.
};

} // namespace windows

template <class T, bool Adjoint, bool Depthwise, class In, class Load, class Store>
Status direct_conv(const Launch &launch, WindowShape shape, const In *w, const Load &load,
                   const Store &store) {
  if constexpr (!Adjoint && !Depthwise && same<T, In> && Load::inner == 1 && Store::inner == 1) {
    const windows::narrow::Convolution<T> narrow(
        shape, w, windows::narrow::operand_of<T>(load, shape),
        {&load, windows::transfer_lines<T, true, Load>},
        {&store, windows::transfer_lines<T, false, Store>});
    if (launch.covers_smaller)
      launch.measuring(launch.threads * narrow.bytes());
    if (windows::narrow::suits(shape))
      return narrow.run(launch);
  }
  const windows::Axis down{shape.rows, Adjoint}, across{shape.columns, Adjoint};
  return windows::Convolution<T, In, Depthwise>(
             shape, Adjoint, w, windows::signal_of<T, true>(load, down.sources(), across.sources()),
             windows::signal_of<T, false>(store, down.targets(), across.targets()))
      .run(launch);
}

} // namespace ssmc::cpu
