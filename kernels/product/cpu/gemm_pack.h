// Copies pieces of a product's operands, widened, into the layouts that the register tile reads.
#pragma once

#include "product/cpu/tile.h"

namespace ssmc::cpu::product {

/// The most of the summed index that is packed at once.
template <class T>
constexpr int most_depth = 1536 / sizeof(T);

/// A strip is [row][strip_pitch] if its operand is contiguous along k, and [k][tile_rows] if not.
/// The padding keeps the rows in different cache sets.
template <class T>
constexpr int strip_pitch = most_depth<T> + line_bytes / sizeof(T);

/// Either operand of a product. `side` is the stride of m or n, and `depth` the stride of k.
template <class In>
struct Operand {
  const In *data;
  Index batch, outer, group, side, depth;
  Index k; ///< The extent of the inner summed index.
  int groups;

  bool along_depth() const { return depth == 1 && (side != 1 || k > 1); }

  /// Cuts a range of the flattened (outer, k) into pieces with one stride, and calls
  /// visit(first element, position in the range, length) for each.
  template <class Visit>
  SSMC_INLINE void each_piece(Index b, Index g, Index first_side, Range sum, Visit visit) const {
    const In *base = data + b * batch + g * group + first_side * side;
    Index o = 0, i = sum.begin;
    if (i >= k) {
      o = i / k;
      i %= k;
    }
    for (Index done = 0; done < sum.size(); ++o, i = 0) {
      const Index length = min(k - i, sum.size() - done);
      visit(base + o * outer + i * depth, done, length);
      done += length;
    }
  }
};

template <class T, class In>
SSMC_INLINE Vector<T> load_widened(const In *p) {
  if constexpr (same<T, In>) {
    return load(p);
  } else {
    alignas(64) T values[lanes<T>];
    SSMC_EACH (v, FixedRun<lanes<T>>{})
      values[v] = Reader<In>{p, 1}[v];
    return load(values);
  }
}

/// For edges and unusual strides: to[i * to_i + j * to_j] = from[i * from_i + j * from_j].
template <class T, class In>
[[gnu::noinline]] void copy_elements(const In *from, Index from_i, Index from_j, T *to, Index to_i,
                                     Index to_j, Index count_i, Index count_j) {
  for (Index i = 0; i < count_i; ++i)
    for (Index j = 0; j < count_j; ++j) {
      to[i * to_i + j * to_j] = widen(from[i * from_i + j * from_j]);
      __asm__(""); // Vector versions of this loop would cost more to compile than they save.
    }
}

/// Packs at most tile_rows rows. The rest of a short strip is zero.
template <class T, class In>
[[gnu::noinline]] void pack_strip(const Operand<In> &x, Index batch, Index group, Range rows,
                                  Range sum, T *strip) {
  const Index count = rows.size(), side = x.side, step = x.depth;
  if (x.along_depth()) {
    for (Index r = count; r % (tile_rows / 3) != 0; ++r)
      clear(strip + r * strip_pitch<T>, sum.size());
    x.each_piece(batch, group, rows.begin, sum, [&](const In *from, Index at, Index length) {
      const Index whole = length / lanes<T> * lanes<T>;
      for (Index k = 0; k < whole; k += lanes<T>)
        for (Index r = 0; r < count; ++r)
          store(strip + r * strip_pitch<T> + at + k, load_widened<T>(from + r * side + k));
      if (whole < length)
        copy_elements(from + whole, side, 1, strip + at + whole, strip_pitch<T>, 1, count,
                      length - whole);
    });
    return;
  }
  if (count < tile_rows)
    clear(strip, sum.size() * tile_rows);
  x.each_piece(batch, group, rows.begin, sum, [&](const In *from, Index at, Index length) {
    T *to = strip + at * tile_rows;
    if (side != 1 || count < tile_rows)
      return copy_elements(from, step, side, to, tile_rows, 1, length, count);
    for (Index k = 0; k < length; ++k, from += step, to += tile_rows)
      if constexpr (same<T, In>)
        __builtin_memcpy(to, from, tile_rows * sizeof(T));
      else
        SSMC_EACH (v, FixedRun<tile_rows>{})
          to[v] = Reader<In>{from, 1}[v];
  });
}

/// Packs columns as [panel][k][tile_columns]. The rest of the last panel is zero.
template <class T, class In>
[[gnu::noinline]] void pack_panels(const Operand<In> &y, Index batch, Index group, Range columns,
                                   Range sum, T *panels) {
  constexpr int width = lanes<T>, pitch = tile_columns<T>;
  const Index count = columns.size(), whole = count / width * width;
  const Index side = y.side, step = y.depth, depth = sum.size();
  if (count % pitch != 0)
    clear(panels + count / pitch * pitch * depth, pitch * depth);
  y.each_piece(batch, group, columns.begin, sum, [&](const In *from, Index at, Index length) {
    const auto place = [&](size_t k, size_t j) {
      return panels + j / pitch * pitch * depth + (at + k) * pitch + j % pitch;
    };
    Index done = 0; // The depth up to which the whole vectors of columns have been packed.
    if (side == 1) {
      for (; done < length; ++done)
        for (Index j = 0; j < whole; j += width)
          store(place(done, j), load_widened<T>(from + done * step + j));
    } else if (step == 1) {
      done = length / width * width;
      for (Index j = 0; j < whole; j += width)
        if constexpr (same<T, In>)
          transpose_padded(from + j * side, side, place(0, j), pitch, width, done);
        else
          for (Index k = 0; k < done; k += width) {
            alignas(64) T square[width * width];
            for (int i = 0; i < width; ++i)
              store(square + i * width, load_widened<T>(from + (j + i) * side + k));
            transpose_padded(square, width, place(k, j), pitch, width, width);
          }
    }
    for (Index j = done < length ? 0 : whole; j < count; j += width) {
      const Index k = j < whole ? done : 0;
      copy_elements(from + k * step + j * side, step, side, place(k, j), pitch, 1, length - k,
                    min(width, count - j));
    }
  });
}

/// Queues the memory that packing this piece will read.
template <class In>
[[gnu::noinline]] void queue_prefetch(const Operand<In> &operand, Index batch, Index group,
                                      Range sides, Range sum, PrefetchQueue &queue) {
  const bool along_depth = operand.along_depth();
  const Index stride = along_depth ? operand.side : operand.depth;
  operand.each_piece(batch, group, sides.begin, sum, [&](const In *from, Index, Index length) {
    const Index runs = along_depth ? sides.size() : length;
    const Index each = along_depth ? length : sides.size();
    // A short run starts in a cache line that the previous piece loaded, so fetch only its end.
    if (each * sizeof(In) <= line_bytes)
      return queue.push_lines(from + each - 1, stride * sizeof(In), runs);
    if (each == stride)
      return queue.push(from, runs * each);
    for (Index i = 0; i < runs; ++i)
      queue.push(from + i * stride, each);
  });
}

} // namespace ssmc::cpu::product
