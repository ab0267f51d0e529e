// Copies pieces of a product's operands, as words, into the layouts that the register tile reads.
#pragma once

#include "product/cpu/words.h"

namespace ssmc::cpu::product {

/// The most words of a line that are packed at once.
template <class T>
constexpr int most_depth = 1536 / sizeof(T);

/// A strip is [row][strip_pitch] if its operand is contiguous along k, and [word][tile_rows] if
/// not. The padding keeps the rows in different cache sets.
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

/// Packs at most tile_rows rows. The rest of a short strip, and of a row's last word, is zero.
template <class T, class In, bool Paired = false>
[[gnu::noinline]] void pack_strip(const Operand<In> &x, Index batch, Index group, Range rows,
                                  Range sum, T *strip) {
  using Form = Words<T, In, Paired>;
  constexpr int terms = Form::terms, pitch = strip_pitch<T>, run = terms * lanes<T>;
  const Index count = rows.size(), side = x.side, step = x.depth;
  const Index words = ceil_div(sum.size(), terms), full_words = sum.size() / terms;
  if (x.along_depth()) {
    for (Index r = count; r % (tile_rows / 3) != 0; ++r)
      clear(strip + r * pitch, words);
    for (Index r = 0; r < count && full_words < words; ++r)
      strip[r * pitch + full_words] = 0;
    x.each_piece(batch, group, rows.begin, sum, [&](const In *from, Index at, Index length) {
      const Index whole = at % terms == 0 ? length / run * run : 0;
      for (Index k = 0; k < whole; k += run)
        for (Index r = 0; r < count; ++r)
          store(strip + r * pitch + (at + k) / terms, Form::along(from + r * side + k));
      if (whole < length)
        Form::copy(from + whole, side, 1, count, {at + whole, at + length}, strip, pitch, 1);
    });
    return;
  }
  if (const Index filled = count < tile_rows ? 0 : full_words; filled < words)
    clear(strip + filled * tile_rows, (words - filled) * tile_rows);
  x.each_piece(batch, group, rows.begin, sum, [&](const In *from, Index at, Index length) {
    Index k = 0;
    if (side == 1 && count == tile_rows && at % terms == 0)
      for (T *to = strip + at / terms * tile_rows; k + terms <= length; k += terms, to += tile_rows)
        Form::template across<tile_rows>(from + k * step, step, to);
    if (k < length)
      Form::copy(from + k * step, side, step, count, {at + k, at + length}, strip, 1, tile_rows);
  });
}

/// Packs columns as [panel][word][tile_columns]. The rest of the last panel, and of each column's
/// last word, is zero.
template <class T, class In, bool Paired = false>
[[gnu::noinline]] void pack_panels(const Operand<In> &y, Index batch, Index group, Range columns,
                                   Range sum, T *panels) {
  using Form = Words<T, In, Paired>;
  constexpr int terms = Form::terms, width = lanes<T>, pitch = tile_columns<T>, run = terms * width;
  const Index count = columns.size(), whole = count / width * width;
  const Index side = y.side, step = y.depth, words = ceil_div(sum.size(), terms);
  const auto place = [&](size_t k, size_t j) {
    return panels + j / pitch * pitch * words + k / terms * pitch + j % pitch;
  };
  if (count % pitch != 0)
    clear(place(0, count / pitch * pitch), pitch * words);
  for (Index j = 0; j < count && sum.size() % terms != 0; j += pitch)
    clear(place(sum.size(), j), pitch);
  y.each_piece(batch, group, columns.begin, sum, [&](const In *from, Index at, Index length) {
    Index done = 0; // The depth up to which the whole vectors of columns have been packed.
    if (at % terms == 0 && side == 1) {
      for (; done + terms <= length; done += terms)
        for (Index j = 0; j < whole; j += width)
          Form::template across<width>(from + done * step + j, step, place(at + done, j));
    } else if (at % terms == 0 && step == 1) {
      done = length / run * run;
      for (Index j = 0; j < whole; j += width)
        if constexpr (same<T, In>)
          transpose_padded(from + j * side, side, place(at, j), pitch, width, done);
        else
          for (Index k = 0; k < done; k += run) {
            alignas(64) T square[width * width];
            for (int i = 0; i < width; ++i)
              store(square + i * width, Form::along(from + (j + i) * side + k));
            transpose_padded(square, width, place(at + k, j), pitch, width, width);
          }
    }
    for (Index j = done < length ? 0 : whole; j < count; j += width) {
      const Index k = j < whole ? done : 0;
      Form::copy(from + k * step + j * side, side, step, min(width, count - j),
                 {at + k, at + length}, place(0, j), 1, pitch);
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
