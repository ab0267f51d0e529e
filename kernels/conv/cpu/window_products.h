// The register tile of the direct convolutions:
//   sums[places[r]][j] (+)= sum over three nested loops of x[starts[r] + ..] * y[..][j].
// Its rows start anywhere in x, so a strip runs on from one row or image of a tile into the next.
// In a depthwise convolution, x has a value for each lane too.
#pragma once

#include "product/cpu/tile.h"

namespace ssmc::cpu::windows {

/// One level of the sum, with its steps through both operands.
struct Loop {
  Index count, x, y;
};

template <class T>
struct Product {
  const T *x, *y;
  T *sums;
  Loop loops[3];
  bool adds;
};

constexpr int short_strip = tile_rows / 3;
/// After this many terms, the registers are added to memory and start again, which keeps a long
/// sum accurate. So no two rows may have the same place.
constexpr Index chain_terms = 256;

template <int Rows, bool Wide, bool Depthwise, class T>
[[gnu::noinline]] void multiply_rows(const Product<T> &p, const Index *starts,
                                     const Index *places) {
  const T *rows[Rows];
  SSMC_UNROLL
  for (int r = 0; r < Rows; ++r)
    rows[r] = p.x + starts[r];
  const auto &[outer, middle, inner] = p.loops;
  Index i = middle.count > 0 ? 0 : outer.count, j = 0;
  for (bool adds = p.adds, is_first = true; is_first || i < outer.count;
       adds = true, is_first = false) {
    Vector<T> left[Rows] = {}, right[Rows] = {};
    for (Index terms = 0; terms < chain_terms && i < outer.count; terms += inner.count) {
      const T *y = p.y + i * outer.y + j * middle.y;
      const T *const end = y + inner.count * inner.y;
      for (Index k = i * outer.x + j * middle.x; y != end; k += inner.x, y += inner.y) {
        __asm__("" : "+r"(k)); // Or each row would get a pointer that moves, and they would spill.
        const Vector<T> y_left = load(y), y_right = Wide ? load(y + lanes<T>) : y_left;
        SSMC_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const T *x = rows[r] + k;
          left[r] = fma(Depthwise ? load(x) : broadcast(*x), y_left, left[r]);
          if constexpr (Wide)
            right[r] = fma(Depthwise ? load(x + lanes<T>) : broadcast(*x), y_right, right[r]);
        }
      }
      if (++j == middle.count)
        j = 0, ++i;
    }
    SSMC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      T *const sums = p.sums + places[r];
      store(sums, adds ? left[r] + load(sums) : left[r]);
      if constexpr (Wide)
        store(sums + lanes<T>, adds ? right[r] + load(sums + lanes<T>) : right[r]);
    }
  }
}

/// Computes `count` rows of a panel that has `columns`. Both lists go on to a whole short strip.
template <bool Depthwise, class T>
[[gnu::noinline]] void multiply_panel(const Product<T> &p, const Index *starts, const Index *places,
                                      Index count, Index columns) {
  const bool wide = columns > lanes<T>;
  Index r = 0;
  for (; count - r > 2 * short_strip; r += tile_rows)
    (wide ? multiply_rows<tile_rows, true, Depthwise, T>
          : multiply_rows<tile_rows, false, Depthwise, T>)(p, starts + r, places + r);
  for (; r < count; r += short_strip)
    (wide ? multiply_rows<short_strip, true, Depthwise, T>
          : multiply_rows<short_strip, false, Depthwise, T>)(p, starts + r, places + r);
}

} // namespace ssmc::cpu::windows
