// SIMD vectors as wide as the target's registers, through the extensions that GCC and clang share.
#pragma once

#include "support/cpu/stage.h"

/// Unrolls a short loop early, so that the arrays which it indexes can live in registers.
#define SSMC_UNROLL _Pragma("GCC unroll 18")

namespace ssmc::cpu {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX__)
constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, vector_registers = 32;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
constexpr int lanes = vector_bytes / sizeof(T);

template <class T, int Lanes>
struct VectorType {
  typedef T Aligned __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(Lanes * sizeof(T)), aligned(sizeof(T))));
};

template <class T, int Lanes = lanes<T>>
using Vector = typename VectorType<T, Lanes>::Aligned;

template <class T, int Lanes = lanes<T>>
SSMC_INLINE Vector<T, Lanes> load(const T *p) {
  return *reinterpret_cast<const typename VectorType<T, Lanes>::Unaligned *>(p);
}

template <class T, class V>
SSMC_INLINE void store(T *p, V value) {
  *reinterpret_cast<typename VectorType<T, sizeof(V) / sizeof(T)>::Unaligned *>(p) = value;
}

/// Subtracting zero is the one way to broadcast that keeps the sign of a zero and costs nothing.
template <class T>
SSMC_INLINE Vector<T> broadcast(T x) {
  return x - Vector<T>{};
}

/// Whether a multiply-add can take one lane of a register for a factor, as NEON's can.
#ifdef __aarch64__
constexpr bool multiplies_by_lane = true;
#else
constexpr bool multiplies_by_lane = false;
#endif

/// A load that stays whole and in its register. GCC would repeat it, or a part of it, for each use.
template <class T, int Lanes = lanes<T>>
SSMC_INLINE Vector<T, Lanes> load_once(const T *p) {
  Vector<T, Lanes> x = load<T, Lanes>(p);
#if defined(__x86_64__)
  __asm__("" : "+v"(x));
#elif defined(__aarch64__)
  __asm__("" : "+w"(x));
#endif
  return x;
}

template <int... I>
struct Indices {};

template <int Count, int... I>
constexpr auto indices() {
  if constexpr (Count == 0)
    return Indices<I...>{};
  else
    return indices<Count - 1, Count - 1, I...>();
}

/// a[First], b[First], a[First + 1], b[First + 1], ...
template <int First, class V, int... I>
SSMC_INLINE V interleave(V a, V b, Indices<I...>) {
  return __builtin_shufflevector(a, b, (First + I / 2 + I % 2 * int(sizeof...(I)))...);
}

/// Swaps the lanes whose indices differ by the bit `Distance`.
template <int Distance, class V, int... I>
SSMC_INLINE V exchange(V a, Indices<I...>) {
  return __builtin_shufflevector(a, a, (I ^ Distance)...);
}

/// Combines all lanes, in a tree.
template <int Distance = 0, class V, class How>
SSMC_INLINE auto across_lanes(V x, How how) {
  constexpr int count = sizeof(V) / sizeof(x[0]), distance = Distance ? Distance : count / 2;
  x = how(x, exchange<distance>(x, indices<count>()));
  if constexpr (distance == 1)
    return x[0];
  else
    return across_lanes<distance / 2>(x, how);
}

template <class V>
SSMC_INLINE auto sum_of_lanes(V x) {
  return across_lanes(x, [](V a, V b) { return a + b; });
}

/// The sums of neighbouring lanes of a, and then of b.
template <class V, int... I>
SSMC_INLINE V add_pairs(V a, V b, Indices<I...>) {
#ifdef __aarch64__
  if constexpr (sizeof...(I) == 4)
    __asm__("faddp %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b));
  else
    __asm__("faddp %0.2d, %1.2d, %2.2d" : "=w"(a) : "w"(a), "w"(b));
  return a;
#else
  return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
#endif
}

/// Packs the sign bit of each int32 lane into an integer. On x86 it needs AVX.
template <class V>
SSMC_INLINE unsigned signs(V a) {
  unsigned bits = 0;
#ifdef __x86_64__
  if constexpr (sizeof(V) == 64)
    __asm__("vpmovd2m %1, %%k1; kmovw %%k1, %0" : "=r"(bits) : "v"(a) : "k1");
  else
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(a));
#else
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(a[0]); ++lane)
    bits |= unsigned(a[lane] < 0) << lane;
#endif
  return bits;
}

/// Transposes a square of vectors by log2(Lanes) perfect shuffles.
template <class V, int Lanes>
SSMC_INLINE void transpose_square(V (&rows)[Lanes]) {
  SSMC_UNROLL
  for (int round = 0; round < __builtin_ctz(Lanes); ++round) {
    V next[Lanes];
    SSMC_UNROLL
    for (int i = 0; i < Lanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + Lanes / 2], indices<Lanes>());
      next[2 * i + 1] = interleave<Lanes / 2>(rows[i], rows[i + Lanes / 2], indices<Lanes>());
    }
    SSMC_UNROLL
    for (int i = 0; i < Lanes; ++i)
      rows[i] = next[i];
  }
}

/// to[c * to_stride + r] = from[r * from_stride + c], in whole squares: both sides must have room
/// for `rows` and `columns` rounded up to `Lanes`.
template <class T, int Lanes = lanes<T>>
[[gnu::noinline]] void transpose_padded(const T *from, Index from_stride, T *to, Index to_stride,
                                        Index rows, Index columns) {
  for (Index r = 0; r < rows; r += Lanes)
    for (Index c = 0; c < columns; c += Lanes) {
      Vector<T, Lanes> square[Lanes];
      const T *source = from + r * from_stride + c;
      SSMC_UNROLL
      for (int i = 0; i < Lanes; ++i)
        square[i] = load<T, Lanes>(source + i * from_stride);
      transpose_square(square);
      T *target = to + c * to_stride + r;
      SSMC_UNROLL
      for (int i = 0; i < Lanes; ++i)
        store(target + i * to_stride, square[i]);
    }
}

template <class T>
SSMC_INLINE void clear(T *p, Index count) {
  __builtin_memset(p, 0, count * sizeof(T));
}

} // namespace ssmc::cpu
