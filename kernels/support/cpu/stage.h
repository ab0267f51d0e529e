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
#endif

#include "support/cpu/arithmetic.h" // First, since its pragmas hold for what follows.

#include "common/launch.h"
#include "common/problems.h"
#include "common/random.h"
#include "support/cpu/math.h"
#include "support/cpu/numbers.h"

// A stage never writes what another element of its run reads, so no overlap checks are needed.
// Unrolling the loop's remainder would only add compile time.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" // A loop that calls libm stays scalar.
#define SSMC_INDEPENDENT _Pragma("clang loop vectorize(assume_safety) interleave_count(1)")
#else
#define SSMC_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

// NOLINTNEXTLINE(bugprone-macro-parentheses): v is a declarator
#define SSMC_EACH(v, run) SSMC_INDEPENDENT for (int v = 0, v##_end = (run).count; v < v##_end; ++v)

namespace ssmc {

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

template <class T>
SSMC_INLINE T widen(T x) {
  return x;
}
SSMC_INLINE float widen(Half x) { return cpu::half_to_float(x.bits); }
SSMC_INLINE float widen(BFloat x) { return cpu::bfloat_to_float(x.bits); }

namespace cpu {

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class T>
constexpr bool is_half = same<T, Half> || same<T, BFloat>;

} // namespace cpu

template <class T, class X>
SSMC_INLINE T narrow(X x) {
  if constexpr (cpu::same<T, X>)
    return x;
  else if constexpr (cpu::same<T, Half>)
    return Half{cpu::float_to_half(float(x))};
  else if constexpr (cpu::same<T, BFloat>)
    return BFloat{cpu::float_to_bfloat(float(x))};
  else if constexpr (cpu::same<X, bool>)
    return x ? T(1) : T(0); // GCC 12 does not vectorise a cast from bool to floating point.
  else
    return static_cast<T>(x);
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

/// The `in` of a stage: value k of element v is at data[k * stride + v].
template <class T>
struct Take {
  const T *data;
  Index stride = 0;
  SSMC_INLINE T operator()(int k, int v) const { return data[k * stride + v]; }
};

/// The `out` of a stage, with the same layout.
template <class T>
struct Give {
  T *data;
  Index stride = 0;
  SSMC_INLINE void operator()(int k, int v, T x) const { data[k * stride + v] = x; }
};

/// The `in` or `out` of a stage that exchanges no values.
struct Nothing {};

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
