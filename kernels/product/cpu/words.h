// The two ways in which terms of a product's sum become the words that the register tile reads.
// Each gives gemm_pack.h the same members:
//   terms    in one word
//   along    a vector of one line's words, from terms that are contiguous
//   across   one word of each of `Count` contiguous lines, whose terms are `step` apart
//   copy     for edges and unusual strides: `lines` lines, as the terms `sum` of their words
#pragma once

#include "product/cpu/tile.h"

namespace ssmc::cpu::product {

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

/// A word is one term, widened to T.
template <class T, class In, bool Paired>
struct Words {
  static constexpr int terms = 1;

  static SSMC_INLINE Vector<T> along(const In *from) { return load_widened<T>(from); }

  template <int Count>
  static SSMC_INLINE void across(const In *from, Index, T *to) {
    if constexpr (Count == lanes<T>)
      store(to, along(from));
    else if constexpr (same<T, In>)
      __builtin_memcpy(to, from, Count * sizeof(T));
    else
      SSMC_EACH (v, FixedRun<Count>{})
        to[v] = Reader<In>{from, 1}[v];
  }

  static SSMC_INLINE void copy(const In *from, Index side, Index step, Index lines, Range sum,
                               T *to, Index to_line, Index to_word) {
    to += sum.begin * to_word;
    if (to_word == 1)
      copy_elements(from, side, step, to, to_line, 1, lines, sum.size());
    else
      copy_elements(from, step, side, to, to_word, to_line, sum.size(), lines);
  }
};

/// A word is two neighbouring terms, for a processor that multiplies bfloat16 itself.
template <>
struct Words<float, BFloat, true> {
  static constexpr int terms = 2;

  static SSMC_INLINE Vector<float> along(const BFloat *from) {
    Vector<float> words;
    __builtin_memcpy(&words, from, sizeof words);
    return words;
  }

  template <int Count>
  static SSMC_INLINE void across(const BFloat *from, Index step, float *to) {
    SSMC_EACH (v, FixedRun<Count>{})
      to[v] = from_bits(from[v].bits | uint32_t(from[step + v].bits) << 16);
  }

  [[gnu::noinline]] static void copy(const BFloat *from, Index side, Index step, Index lines,
                                     Range sum, float *to, Index to_line, Index to_word) {
    const auto put = [&](Index line, Index k, Index count) {
      __builtin_memcpy(reinterpret_cast<BFloat *>(to + line * to_line + k / 2 * to_word) + k % 2,
                       from + line * side + (k - sum.begin) * step, count * sizeof(BFloat));
    };
    if (step == 1 && to_word == 1)
      for (Index line = 0; line < lines; ++line)
        put(line, sum.begin, sum.size());
    else
      for (Index k = sum.begin; k < sum.end; ++k)
        for (Index line = 0; line < lines; ++line)
          put(line, k, 1);
  }
};

} // namespace ssmc::cpu::product
