// store(batch, m, n) takes, for each group g, the sum over (outer, k) of
//   a[batch, outer, m, k] * b[batch, outer, g, k, n].
//
// Layout:    the result's columns are the coordinate along which `store` runs, and its rows are the
//            other one. The operand y that has the columns is packed a block at a time and stays in
//            L2. The other, x, is packed a strip of tile_rows at a time and stays in L1. A strip of
//            the result goes to `store` as soon as its last chunk of the sum is in.
// Ownership: a thread has a contiguous range of (batch, block of columns, strip). When the result
//            is small and the sum long it has a share of the sum instead, and the shares are added
//            in order afterwards.
// Cost:      2 * outer * k operations for each value. x is read once for each block of columns,
//            and y once for each block of rows. Both, and the memory that `store` touches, are
//            prefetched from inside the register tile's loop.
#pragma once

#include "common/packed_weights.h"
#include "product/cpu/oriented.h"

namespace ssmc::cpu {
namespace product {

/// The share of L2 for a packed block of y, and likewise for a block of partial sums.
constexpr Index block_bytes = 384 << 10;
constexpr Index most_columns = 256;

template <bool Paired, int RowStride, int DepthStride, class T>
[[gnu::noinline]] void full_tile(const T *x, const T *y, Index depth, T *c, Index c_row, bool add,
                                 PrefetchQueue &queue) {
  multiply_tile<tile_rows, true, Paired>(x, RowStride, DepthStride, y, depth, c, c_row, add,
                                         &queue);
}

/// One packed strip of x by one packed panel of y.
template <bool Paired = false, class T>
[[gnu::noinline]] void multiply_strip(const T *x, bool along_depth, Index rows, const T *y,
                                      Index depth, T *c, Index c_row, bool add,
                                      PrefetchQueue &queue) {
  constexpr int few = tile_rows / 3;
  if (rows > 2 * few)
    return along_depth ? full_tile<Paired, strip_pitch<T>, 1>(x, y, depth, c, c_row, add, queue)
                       : full_tile<Paired, 1, tile_rows>(x, y, depth, c, c_row, add, queue);
  const Index x_row = along_depth ? strip_pitch<T> : 1, x_depth = along_depth ? 1 : tile_rows;
  for (Index r = 0; r < rows; r += few)
    multiply_tile<few, true, Paired>(x + r * x_row, x_row, x_depth, y, depth, c + r * c_row, c_row,
                                     add, nullptr);
}

/// A whole strip by a panel whose second half is empty.
template <bool Paired = false, class T>
[[gnu::noinline]] void multiply_narrow(const T *x, bool along_depth, const T *y, Index depth, T *c,
                                       Index c_row, bool add, PrefetchQueue &queue) {
  if (along_depth)
    multiply_tile<tile_rows, false, Paired>(x, strip_pitch<T>, 1, y, depth, c, c_row, add, &queue);
  else
    multiply_tile<tile_rows, false, Paired>(x, 1, tile_rows, y, depth, c, c_row, add, &queue);
}

/// The sizes of the blocks, which depend on the shape alone.
template <class T, class In>
struct Problem : Oriented<T, In> {
  using Base = Oriented<T, In>;
  using Base::x, Base::y, Base::batch, Base::rows, Base::columns, Base::sum;

  static constexpr bool paired = same<T, float> && has_paired_products<In>;
  static constexpr int terms = Words<T, In, paired>::terms;

  /// The room that so many terms of a line take when they are packed.
  static Index words(Index count) { return ceil_div(count, terms); }

  Index groups = x.groups * y.groups;
  Index depth = min(sum, terms *most_depth<T>);
  Index pitch = block_columns();
  Index row_values = groups * pitch;
  Index strips = ceil_div(rows, tile_rows);
  Index column_blocks = ceil_div(columns, pitch);
  /// The rows whose partial sums stay in L2 until every chunk of the summed index has been added.
  Index kept_rows =
      tile_rows *
      (sum == depth ? 1 : even(strips, block_bytes / sizeof(T) / row_values / tile_rows));

  /// Splits `count` evenly into the fewest pieces of at most `limit`, and returns their size.
  static Index even(Index count, Index limit) {
    return ceil_div(count, ceil_div(count, max(limit, 1)));
  }

  Index block_columns() const {
    // A single strip reads each panel only once, so keep the block small enough to stay in L1.
    const Index limit =
        rows <= tile_rows && y.along_depth()
            ? 0
            : min(most_columns, block_bytes / Index(sizeof(T)) / (words(depth) * y.groups));
    return tile_columns<T> * even(ceil_div(columns, tile_columns<T>), limit / tile_columns<T>);
  }

  Index items() const { return batch * column_blocks * strips; }
  Index packed_values() const {
    return tile_rows * strip_pitch<T> + y.groups * pitch * words(depth);
  }

  /// No thread needs more values in any problem that is no larger, whether or not it is split.
  Index most_values() const {
    const Index widest = min(round_up(columns, tile_columns<T>), most_columns);
    const Index sums = sum > depth ? 2 * block_bytes / sizeof(T) : 0;
    return whole_lines<T>(tile_rows * strip_pitch<T> + y.groups * widest * words(depth) +
                          max(tile_rows * groups * widest, sums));
  }

  /// The block that starts at an item and has at most `count` strips.
  Block block_at(Index item, Index count) const {
    const Index row = item % strips * tile_rows, column = item / strips % column_blocks * pitch;
    return {item / strips / column_blocks,
            {row, min(rows, row + count * tile_rows)},
            {column, min(columns, column + pitch)}};
  }
};

/// Either operand whole, if it is weights that stay packed between calls: x as
/// [group][strip][chunk], and y as [group][chunk][panel].
template <class T>
struct Kept {
  Packed<T> strips, panels;

  template <class In>
  Kept(const Launch &launch, const Problem<T, In> &p) {
    const auto find = [&](const Operand<In> &x, Index role, Index lines, Index count) {
      const Packing packing{x.data, {role, lines, p.sum, x.k, x.outer, x.group, x.side, x.depth}};
      return p.batch == 1 || x.batch == 0 ? packed_weights<T>(launch, packing, x.groups * count)
                                          : Packed<T>{};
    };
    strips = find(p.x, 0, p.rows, p.strips * ceil_div(p.sum, p.depth) * tile_rows * strip_pitch<T>);
    panels = find(p.y, 1, p.columns, round_up(p.columns, tile_columns<T>) * p.words(p.sum));
  }
};

/// One thread's walk over its blocks.
template <class T, class In>
class Worker {
public:
  Worker(const Problem<T, In> &problem, T *packed, const Kept<T> &kept)
      : p(problem), kept(kept), one_strip(packed), panels(packed + tile_rows * strip_pitch<T>) {}

  /// Multiplies `items` over `sum`. With `finish`, results go to the epilogue and `values` is
  /// scratch. Without it they are left in `values`, one item after another.
  [[gnu::noinline]] void run(Range items, Range sum, T *values, bool finish) {
    const Index chunks = ceil_div(sum.size(), p.depth);
    const Index step = min(p.depth, round_up(ceil_div(sum.size(), chunks), p.terms * lanes<T>));
    chunk_depth = step;
    const Index most_strips = finish && chunks > 1 ? p.kept_rows / tile_rows : p.strips;
    const Range first_chunk{sum.begin, min(sum.begin + step, sum.end)};
    for (Index item = items.begin; item < items.end;) {
      const Block block = p.block_at(item, min(most_strips, items.end - item));
      const Index strips = ceil_div(block.rows.size(), tile_rows);
      item += strips;
      for (Range chunk = first_chunk; chunk.size() > 0;) {
        const Step now{block, chunk};
        chunk = {chunk.end, min(chunk.end + step, sum.end)};
        const bool last = chunk.size() == 0;
        const Step next =
            last && item < items.end ? Step{p.block_at(item, 1), first_chunk} : Step{block, chunk};
        multiply(now, next, values, finish && chunks == 1 ? 0 : p.row_values,
                 now.chunk.begin > sum.begin, finish && last);
      }
      if (!finish)
        values += strips * tile_rows * p.row_values;
    }
  }

private:
  static constexpr bool paired = Problem<T, In>::paired;

  struct Step {
    Block block;
    Range chunk;
  };

  T *panels_of(const Step &step, Index group) const {
    const Index words = p.words(step.chunk.size()), all = round_up(p.columns, tile_columns<T>);
    if (!kept.panels.data)
      return panels + group * p.pitch * words;
    return kept.panels.data + (group * p.words(p.sum) + p.words(step.chunk.begin)) * all +
           step.block.columns.begin * words;
  }

  T *strip_of(const Step &step, Index row, Index group) const {
    if (!kept.strips.data)
      return one_strip;
    const Index number = (group * p.strips + row / tile_rows) * ceil_div(p.sum, p.depth) +
                         step.chunk.begin / chunk_depth;
    return kept.strips.data + number * tile_rows * strip_pitch<T>;
  }

  bool has_panels_of(const Step &step) const {
    return step.block.batch * p.y.batch == packed.block.batch * p.y.batch &&
           step.block.columns.begin == packed.block.columns.begin &&
           step.chunk.begin == packed.chunk.begin && step.chunk.end == packed.chunk.end;
  }

  /// Queues part `piece` of `pieces` of the memory that a step's panels will be packed from.
  void prefetch_panels(const Step &step, Index piece, Index pieces) {
    Range columns = step.block.columns, chunk = step.chunk;
    Range &cut = p.y.along_depth() ? columns : chunk;
    const Range own = share(cut.size(), piece, pieces);
    cut = {cut.begin + own.begin, cut.begin + own.end};
    for (int g = 0; g < p.y.groups; ++g)
      queue_prefetch(p.y, step.block.batch, g, columns, chunk, queue);
  }

  /// Queues what the work after strip `number` of `now` will read, and what its epilogue touches.
  void look_ahead(const Step &now, const Step &next, const Block &here, Index number, bool finish) {
    queue.reset();
    if (here.rows.size() < tile_rows)
      return;
    if (finish)
      p.epilogue.queue_prefetch(p.epilogue.stage, here, queue);
    const bool more = here.rows.end < now.block.rows.end;
    const Step &step = more ? now : next;
    const Index row = more ? here.rows.end : next.block.rows.begin;
    for (int g = 0; g < p.x.groups && !kept.strips.is_filled; ++g)
      queue_prefetch(p.x, step.block.batch, g, {row, min(row + tile_rows, p.rows)}, step.chunk,
                     queue);
    if (next.chunk.size() > 0 && !has_panels_of(next) && !kept.panels.is_filled)
      prefetch_panels(next, number, now.block.rows.size() / tile_rows);
  }

  [[gnu::noinline]] void multiply(const Step &now, const Step &next, T *values, Index row_advance,
                                  bool add, bool finish) {
    const Block &block = now.block;
    const Index words = p.words(now.chunk.size());
    if (!has_panels_of(now) && !kept.panels.is_filled)
      for (int g = 0; g < p.y.groups; ++g)
        pack_panels<T, In, paired>(p.y, block.batch, g, block.columns, now.chunk,
                                   panels_of(now, g));
    packed = now;

    Index number = 0;
    for (Index row = block.rows.begin; row < block.rows.end; row += tile_rows) {
      const Block here{block.batch, {row, min(row + tile_rows, block.rows.end)}, block.columns};
      look_ahead(now, next, here, number++, finish);
      for (Index g = 0; g < p.groups; ++g) {
        T *const strip = strip_of(now, row, p.x.groups > 1 ? g : 0);
        if (g < p.x.groups && !kept.strips.is_filled)
          pack_strip<T, In, paired>(p.x, block.batch, g, here.rows, now.chunk, strip);
        const T *group = panels_of(now, p.y.groups > 1 ? g : 0);
        for (Index j = 0; j < block.columns.size(); j += tile_columns<T>) {
          const T *panel = group + j * words;
          T *c = values + g * p.pitch + j;
          if (block.columns.size() - j <= lanes<T> && here.rows.size() == tile_rows)
            multiply_narrow<paired>(strip, p.x.along_depth(), panel, words, c, p.row_values, add,
                                    queue);
          else
            multiply_strip<paired>(strip, p.x.along_depth(), here.rows.size(), panel, words, c,
                                   p.row_values, add, queue);
        }
      }
      if (finish)
        p.epilogue.store(p.epilogue.stage, here, values, p.pitch);
      values += tile_rows * row_advance;
    }
  }

  const Problem<T, In> &p;
  Kept<T> kept;
  T *one_strip, *panels;
  Index chunk_depth = 0;
  Step packed{};
  PrefetchQueue queue;
};

template <class T, class In>
Status run(const Launch &launch, const Problem<T, In> &p) {
  const Index items = p.items(), item_values = tile_rows * p.row_values;
  const Index work = items * item_values * (p.sum / products_per_element + 1);
  // Splitting the sum saves each thread from packing all of y, but adds a pass over the results.
  const bool small = items * item_values * Index(sizeof(T)) <= 2 * block_bytes;
  const int slices = small ? count_parts(launch, work, p.sum / most_depth<T>) : 1;
  const int parts = count_parts(launch, work, items);
  const bool split = slices > 1 && 2 * slices > parts;
  const Index whole_each = whole_lines<T>(p.packed_values() + p.kept_rows * p.row_values);
  const Index split_each = whole_lines<T>(p.packed_values() + items * item_values);
  if (launch.covers_smaller)
    launch.measuring(launch.threads * p.most_values() * sizeof(T));
  // A run with fewer threads may decide otherwise about `split`, so measure both cases.
  if (launch.measuring(max(parts * whole_each, slices > 1 ? slices * split_each : 0) * sizeof(T)))
    return nullptr;

  T *workspace = static_cast<T *>(launch.workspace);
  const Kept<T> kept(launch, p);
  parallel(launch, split ? slices : parts, [&](int part) {
    T *own = workspace + part * (split ? split_each : whole_each);
    Worker<T, In>(p, own, kept)
        .run(split ? Range{0, items} : share(items, part, parts),
             split ? share(p.sum, part, slices, lanes<T>) : Range{0, p.sum},
             own + p.packed_values(), !split);
  });
  if (!split)
    return nullptr;

  const int finishers = count_parts(launch, slices * items * item_values, items);
  parallel(launch, finishers, [&](int part) {
    const Range range = share(items, part, finishers);
    for (Index item = range.begin; item < range.end; ++item) {
      const Block strip = p.block_at(item, 1);
      T *values = workspace + p.packed_values() + item * item_values;
      for (int slice = 1; slice < slices; ++slice)
        for (Index i = 0; i < strip.rows.size() * p.row_values; i += lanes<T>)
          store(values + i, load(values + i) + load(values + slice * split_each + i));
      p.epilogue.store(p.epilogue.stage, strip, values, p.pitch);
    }
  });
  return nullptr;
}

} // namespace product

template <class T, int Groups, bool Tf32, class In, class Store>
Status gemm(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
            const Store &store) {
  return product::run<T, In>(launch, {product::oriented<T, Groups>(shape, a, b, store)});
}

} // namespace ssmc::cpu
