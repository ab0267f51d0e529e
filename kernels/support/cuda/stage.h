// What a stage may use on a GPU (docs/kernels.md). A run belongs to one thread and lives in its
// registers. It moves in vector accesses when it is full and its address is aligned, and element by
// element otherwise.
#pragma once

#include "common/problems.h"
#include "support/cuda/math.h"
#include "support/cuda/vector.h"

#include <type_traits>

// NOLINTBEGIN(bugprone-macro-parentheses): v is a declarator
#define SSMC_EACH(v, run)                                                                          \
  _Pragma("unroll") for (int v = 0; v < (run).width; ++v) if (v < (run).count)
// NOLINTEND(bugprone-macro-parentheses)
#define SSMC_UNROLL _Pragma("unroll")

namespace ssmc {

SSMC_INLINE float widen(Half x) { return cuda::half_to_float(x.bits); }
SSMC_INLINE float widen(BFloat x) { return __uint_as_float(uint32_t(x.bits) << 16); }

template <class T, class X>
SSMC_INLINE T narrow(X x) {
  if constexpr (is_half<T> && !same<T, X>)
    return T{uint16_t(cuda::round_pair<same<T, BFloat>>(float(x), 0.0F))};
  else
    return static_cast<T>(x);
}

namespace cuda {

template <class T>
constexpr bool is_bfloat = same<T, BFloat>;

template <class T>
using Widened = std::conditional_t<is_half<T>, float, T>;

template <int Width, bool Prefetch = false>
struct Run {
  static constexpr int width = Width;
  int count;
};

/// A run's elements as they lie in memory. Small ones stay packed in words until they are used:
/// unpacking them at once would make a thread wait for each load before it starts the next.
template <class T, int Width>
struct Packed {
  static constexpr int bytes = Width * sizeof(T);
  static constexpr int per_word = sizeof(T) >= 4 ? 1 : bytes >= 4 ? 4 / sizeof(T) : Width;
  using Word =
      std::conditional_t<per_word == 1, T, std::conditional_t<bytes >= 4, uint32_t, uint16_t>>;
  using Words = Vector<Word, Width / per_word>;
  Words words;

  SSMC_INLINE T get(int v) const {
    if constexpr (per_word == 1) {
      return words.at[v];
    } else {
      const uint32_t bits = words.at[v / per_word] >> shift(v);
      if constexpr (is_half<T>)
        return T{uint16_t(bits)};
      else
        return T(bits & mask);
    }
  }

  /// Element v must still be zero.
  SSMC_INLINE void put(int v, T x) {
    if constexpr (per_word == 1)
      words.at[v] = x;
    else if constexpr (is_half<T>)
      words.at[v / per_word] |= uint32_t(x.bits) << shift(v);
    else
      words.at[v / per_word] |= (uint32_t(x) & mask) << shift(v);
  }

  SSMC_INLINE Widened<T> operator[](int v) const { return widen(get(v)); }

private:
  static constexpr uint32_t mask = sizeof(T) == 1 ? 0xffU : 0xffffU;
  static SSMC_INLINE int shift(int v) { return v % per_word * int(8 * sizeof(T)); }
};

template <class T, int Width>
struct Gathered {
  T elements[Width];
  SSMC_INLINE Widened<T> operator[](int v) const { return widen(elements[v]); }
};

template <class T, int Width>
struct Writer {
  Run<Width> run;
  T *data;
  Widened<T> values[Width];

  template <class X>
  SSMC_INLINE void set(int v, X x) {
    values[v] = static_cast<Widened<T>>(widen(x));
  }

  SSMC_INLINE void finish() const {
    Packed<T, Width> packed{};
    if constexpr (is_half<T> && Width > 1) {
#pragma unroll
      for (int v = 0; v < Width; v += 2)
        packed.words.at[v / 2] = round_pair<is_bfloat<T>>(values[v], values[v + 1]);
    } else {
      SSMC_EACH (v, run) {
        packed.put(v, narrow<T>(values[v]));
      }
    }
    if (run.count == Width && is_aligned<Width>(data)) {
      store_as(data, packed.words);
    } else {
      SSMC_EACH (v, run) {
        data[v] = packed.get(v);
      }
    }
  }
};

template <class T>
struct Scatterer {
  T *data;
  Index stride;

  template <class X>
  SSMC_INLINE void set(int v, X x) const {
    data[v * stride] = narrow<T>(x);
  }
  SSMC_INLINE void finish() const {}
};

/// The `in` or `out` of a stage: `Count` values for each element of a run.
template <class T, int Count, int Width>
struct Values {
  T at[Count > 0 ? Count : 1][Width];

  struct Take {
    const Values &values;
    SSMC_INLINE T operator()(int k, int v) const { return values.at[k][v]; }
  };
  struct Give {
    Values &values;
    SSMC_INLINE void operator()(int k, int v, T x) const { values.at[k][v] = x; }
  };
  SSMC_INLINE Take in() const { return {*this}; }
  SSMC_INLINE Give out() { return {*this}; }
};

template <int Width>
SSMC_INLINE Run<Width> clipped(Index left) {
  return {left < Width ? int(left) : Width};
}

/// Calls a stage on min(Width, left) elements, where `left` is at least one. The stage is inlined
/// twice, so that full runs need no bounds check for each element.
template <int Width, class Stage, class In, class Out>
SSMC_INLINE void call(const Stage &stage, Index left, Index c0, Index c1, Index c2, In in,
                      Out out) {
  if (Width == 1 || left >= Width)
    stage(Run<Width>{Width}, c0, c1, c2, in, out);
  else
    stage(Run<Width>{int(left)}, c0, c1, c2, in, out);
}

/// The `Count` values that a stage gives for each element of a run, with zeros after the `left`
/// elements that remain. If none remain, the stage is not called.
template <class T, int Count, int Width = 1, class Stage>
SSMC_INLINE Values<T, Count, Width> load_values(const Stage &stage, Index left, Index c0, Index c1,
                                                Index c2) {
  Values<T, Count, Width> values{};
  if (left > 0)
    call<Width>(stage, left, c0, c1, c2, Nothing{}, values.out());
  return values;
}

/// These two are for templates whose accesses follow no run.
template <class T, class Stage>
SSMC_INLINE T load_element(const Stage &stage, Index c0, Index c1, Index c2) {
  return load_values<T, 1>(stage, 1, c0, c1, c2).at[0][0];
}

template <class T, class Stage>
SSMC_INLINE void store_element(const Stage &stage, Index c0, Index c1, Index c2, T x) {
  const Values<T, 1, 1> value{{{x}}};
  stage(Run<1>{1}, c0, c1, c2, value.in(), Nothing{});
}

/// Starts to fetch into L2 the contiguous runs that a stage would read at these coordinates, by
/// calling it on no elements: only the stage knows the addresses.
template <class T, class Stage>
SSMC_INLINE void prefetch(const Stage &stage, Index c0, Index c1, Index c2) {
  Values<T, Stage::inputs + Stage::outputs, 1> unused{};
  stage(Run<1, true>{0}, c0, c1, c2, unused.in(), unused.out());
}

} // namespace cuda

template <class T>
SSMC_INLINE T blend(bool holds, T a, T b) {
  return holds ? a : b;
}

template <int Width, bool Prefetch, class T>
SSMC_INLINE cuda::Packed<T, Width> read(cuda::Run<Width, Prefetch> run, const T *p) {
  using Packed = cuda::Packed<T, Width>;
  Packed packed{};
  if constexpr (Prefetch) {
    cuda::prefetch_to_l2(p);
  } else if (run.count == Width && cuda::is_aligned<Width>(p)) {
    packed.words = cuda::load_as<typename Packed::Words>(p);
  } else {
    SSMC_EACH (v, run) {
      packed.put(v, p[v]);
    }
  }
  return packed;
}

template <int Width, bool Prefetch, class T>
SSMC_INLINE cuda::Gathered<T, Width> read(cuda::Run<Width, Prefetch> run, const T *p,
                                          Index stride) {
  cuda::Gathered<T, Width> gathered{};
  SSMC_EACH (v, run) {
    gathered.elements[v] = p[v * stride];
  }
  return gathered;
}

template <int Width, bool Prefetch, class T>
SSMC_INLINE cuda::Writer<T, Width> write(cuda::Run<Width, Prefetch> run, T *p) {
  return {{run.count}, p, {}};
}

template <int Width, bool Prefetch, class T>
SSMC_INLINE cuda::Scatterer<T> write(cuda::Run<Width, Prefetch>, T *p, Index stride) {
  return {p, stride};
}

} // namespace ssmc
