// gemm_pack.h's layouts for a processor that multiplies bfloat16 itself. Each word holds two
// neighbouring terms of the sum, so a strip or a panel fills half of its room.
#pragma once

#include "product/cpu/gemm_pack.h"

namespace ssmc::cpu::product::pairs {

/// For edges and unusual strides. Copies `lines` lines of `x`, as the terms `terms` of their words.
[[gnu::noinline]] inline void copy_terms(const Operand<BFloat> &x, const BFloat *from, Index lines,
                                         Range terms, float *to, Index to_line, Index to_word) {
  for (Index k = terms.begin; k < terms.end; ++k, from += x.depth)
    for (Index i = 0; i < lines; ++i)
      __builtin_memcpy(reinterpret_cast<BFloat *>(to + i * to_line + k / 2 * to_word) + k % 2,
                       from + i * x.side, sizeof(BFloat));
}

/// The words of `Count` lines that lie side by side, with their second terms at `step`.
template <int Count>
SSMC_INLINE void join(const BFloat *from, Index step, float *to) {
  SSMC_EACH (v, FixedRun<Count>{})
    to[v] = from_bits(from[v].bits | uint32_t(from[step + v].bits) << 16);
}

[[gnu::noinline]] inline void pack_strip(const Operand<BFloat> &x, Index batch, Index group,
                                         Range rows, Range sum, float *strip) {
  constexpr int pitch = strip_pitch<float>;
  const Index count = rows.size(), words = ceil_div(sum.size(), 2), step = x.depth;
  if (x.along_depth()) {
    for (Index r = count; r % (tile_rows / 3) != 0; ++r)
      clear(strip + r * pitch, words);
    for (Index r = 0; r < count; ++r)
      strip[r * pitch + words - 1] = 0;
    x.each_piece(batch, group, rows.begin, sum, [&](const BFloat *from, Index at, Index length) {
      for (Index r = 0; r < count; ++r)
        __builtin_memcpy(reinterpret_cast<BFloat *>(strip + r * pitch) + at, from + r * x.side,
                         length * sizeof(BFloat));
    });
    return;
  }
  const Index unfilled = count < tile_rows ? 0 : sum.size() / 2;
  clear(strip + unfilled * tile_rows, (words - unfilled) * tile_rows);
  x.each_piece(batch, group, rows.begin, sum, [&](const BFloat *from, Index at, Index length) {
    Index k = 0;
    if (x.side == 1 && count == tile_rows && at % 2 == 0)
      for (; k + 1 < length; k += 2)
        join<tile_rows>(from + k * step, step, strip + (at + k) / 2 * tile_rows);
    copy_terms(x, from + k * step, count, {at + k, at + length}, strip, 1, tile_rows);
  });
}

[[gnu::noinline]] inline void pack_panels(const Operand<BFloat> &y, Index batch, Index group,
                                          Range columns, Range sum, float *panels) {
  constexpr int width = lanes<float>, pitch = tile_columns<float>;
  const Index count = columns.size(), whole = count / width * width;
  const Index side = y.side, step = y.depth, depth = sum.size();
  const auto place = [&](size_t k, size_t j) {
    return panels + j / pitch * pitch * depth + k / 2 * pitch + j % pitch;
  };
  for (Index j = 0; j < count; j += pitch) {
    const Index unfilled = j + pitch > count ? 0 : depth / 2;
    clear(place(2 * unfilled, j), (ceil_div(depth, 2) - unfilled) * pitch);
  }
  y.each_piece(batch, group, columns.begin, sum, [&](const BFloat *from, Index at, Index length) {
    Index done = 0; // The depth up to which the whole vectors of columns have been packed.
    if (at % 2 == 0 && side == 1) {
      for (; done + 1 < length; done += 2)
        for (Index j = 0; j < whole; j += width)
          join<width>(from + done * step + j, step, place(at + done, j));
    } else if (at % 2 == 0 && step == 1) {
      done = length / (2 * width) * 2 * width;
      for (Index j = 0; j < whole; j += width)
        for (Index k = 0; k < done; k += 2 * width) {
          alignas(64) float square[width * width];
          for (int i = 0; i < width; ++i)
            __builtin_memcpy(square + i * width, from + (j + i) * side + k, vector_bytes);
          transpose_padded(square, width, place(at + k, j), pitch, width, width);
        }
    }
    for (Index j = done < length ? 0 : whole; j < count; j += width) {
      const Index k = j < whole ? done : 0;
      copy_terms(y, from + k * step + j * side, min(width, count - j), {at + k, at + length},
                 place(0, j), 1, pitch);
    }
  });
}

} // namespace ssmc::cpu::product::pairs
