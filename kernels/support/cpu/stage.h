// What a stage may use on the CPU (docs/kernels.md). A run is a plain loop, which the compiler
// vectorises once the stage has been inlined into its template.
#pragma once

#ifndef __clang__
// GCC would sink a load or a call into the one arm of a select that uses it, and then fail to
// vectorise the branch that it has made.
#pragma GCC optimize("no-tree-sink")
// GCC 12 can rewrite a loop's address as 0 + base + index. These two analyses then take it for a
// null access, conclude that the function stores nothing, and have the calls to it deleted.
#pragma GCC optimize("no-ipa-pure-const", "no-ipa-modref")
#ifdef __aarch64__
// Before it allocates registers, GCC would move all of a tile's loads to the top, and then spill.
#pragma GCC optimize("no-schedule-insns")
#endif
#endif

#include "support/cpu/arithmetic.h" // First, since its pragmas hold for what follows.

#include "common/problems.h"
#include "support/cpu/math.h"

// A stage never writes what another element of its run reads, so no overlap checks are needed.
// Unrolling the loop's remainder would only add compile time.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" // A loop that calls libm stays scalar.
#define SSMC_PRAGMA(text) _Pragma(#text)
#define SSMC_INDEPENDENT(run)                                                                      \
  SSMC_PRAGMA(clang loop vectorize(assume_safety)                                                  \
                  interleave_count(ssmc::cpu::vectors_at_once<decltype(run)>))
#else
#define SSMC_INDEPENDENT(run) _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): v is a declarator
#define SSMC_EACH(v, run)                                                                          \
  SSMC_INDEPENDENT(run) for (int v = 0, v##_end = (run).count; v < v##_end; ++v)
// NOLINTEND(bugprone-macro-parentheses)

namespace ssmc {

SSMC_INLINE float widen(Half x) { return cpu::half_to_float(x.bits); }
SSMC_INLINE float widen(BFloat x) { return cpu::bfloat_to_float(x.bits); }

template <class T, class X>
SSMC_INLINE T narrow(X x) {
  if constexpr (same<T, X>)
    return x;
  else if constexpr (same<T, Half>)
    return Half{cpu::float_to_half(float(x))};
  else if constexpr (same<T, BFloat>)
    return BFloat{cpu::float_to_bfloat(float(x))};
  else if constexpr (same<X, bool>)
    return x ? T(1) : T(0); // GCC 12 does not vectorise a cast from bool to floating point.
  else
    return static_cast<T>(x);
}

/// holds ? a : b, for a condition that is the same all along a run. GCC 12 vectorises such a select
/// only by copying its loop, which it does not do for a long one.
template <class T>
SSMC_INLINE T blend(bool holds, T a, T b) {
  const auto pick = [&](auto mask) __attribute__((always_inline)) {
    using Bits = decltype(mask);
    return __builtin_bit_cast(T, (__builtin_bit_cast(Bits, a) & mask) |
                                     (__builtin_bit_cast(Bits, b) & ~mask));
  };
  if constexpr (sizeof(T) == 4)
    return pick(-uint32_t(holds));
  else
    return pick(-uint64_t(holds));
}

namespace cpu {

/// `read` and `write` pass each contiguous operand to `touch`, which only prefetch.h's runs use.
struct Run {
  int count;
  SSMC_INLINE void touch(const void *) const {}
};

template <int Count>
struct FixedRun {
  static constexpr int count = Count;
  SSMC_INLINE void touch(const void *) const {}
};

/// How many vectors of a run clang is asked to interleave: see interleaved.h.
template <class R>
constexpr int vectors_at_once = 1;

// The vectoriser handles neither loads of bool nor copies of structs, so both move as integers.
template <class T>
struct Reader {
  const T *data;
  Index stride;

  SSMC_INLINE auto operator[](int v) const {
    if constexpr (same<T, bool>)
      return reinterpret_cast<const uint8_t *>(data)[v * stride] != 0;
    else if constexpr (is_half<T>)
      return widen(T{data[v * stride].bits});
    else
      return data[v * stride];
  }
};

template <class T>
struct Writer {
  T *data;
  Index stride;

  template <class X>
  SSMC_INLINE void set(int v, X x) const {
    if constexpr (is_half<T>)
      data[v * stride].bits = narrow<T>(x).bits;
    else
      data[v * stride] = narrow<T>(x);
  }
  SSMC_INLINE void finish() const {}
};

/// The `in` of a stage: value k of element v is at data[k * stride + v], and is rounded to T.
template <class T, class Stored = T>
struct Take {
  const Stored *data;
  Index stride = 0;
  SSMC_INLINE T operator()(int k, int v) const { return T(data[k * stride + v]); }
};

/// The `out` of a stage, with the same layout.
template <class T, class Stored = T>
struct Give {
  Stored *data;
  Index stride = 0;
  SSMC_INLINE void operator()(int k, int v, T x) const { data[k * stride + v] = x; }
};

/// Has a stage write one value for each element to `data` if it `Fills`, and otherwise read it.
template <bool Fills, class Stage, class R, class T>
SSMC_INLINE void transfer(const Stage &stage, R run, Index c0, Index c1, Index c2, T *data) {
  if constexpr (Fills)
    stage(run, c0, c1, c2, Nothing{}, Give<T>{data});
  else
    stage(run, c0, c1, c2, Take<T>{data}, Nothing{});
}

} // namespace cpu

template <class R, class T>
SSMC_INLINE cpu::Reader<T> read(R run, const T *p) {
  run.touch(p);
  return {p, 1};
}

template <class R, class T>
SSMC_INLINE cpu::Reader<T> read(R, const T *p, Index stride) {
  return {p, stride};
}

template <class R, class T>
SSMC_INLINE cpu::Writer<T> write(R run, T *p) {
  run.touch(p);
  return {p, 1};
}

template <class R, class T>
SSMC_INLINE cpu::Writer<T> write(R, T *p, Index stride) {
  return {p, stride};
}

} // namespace ssmc
