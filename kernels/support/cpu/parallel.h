// Cuts work into parts and runs them on OpenMP threads. What a part computes, and which workspace
// it uses, depends on its number alone, so results do not depend on how many threads are granted.
// Without OpenMP, the calling thread runs every part.
#pragma once

#include "support/cpu/stage.h"

namespace ssmc::cpu {

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

/// A count of T rounded up to whole cache lines, so that no two parts write to one line.
template <class T>
constexpr Index whole_lines(Index count) {
  return round_up(count, 64 / sizeof(T));
}

/// A bump allocator for a thread's workspace. With a null `start`, it only counts the bytes.
struct Allocator {
  char *start;
  Index used = 0;

  template <class T>
  T *take(Index count) {
    const Index at = used;
    used += whole_lines<T>(count) * sizeof(T);
    return start ? reinterpret_cast<T *>(start + at) : nullptr;
  }
};

struct Range {
  Index begin, end;
  constexpr Index size() const { return end - begin; }
};

/// One of `parts` nearly equal shares of [0, count), cut at multiples of `step`.
constexpr Range share(Index count, Index part, Index parts, Index step = 1) {
  const Index steps = ceil_div(count, step);
  return {min(steps * part / parts * step, count), min(steps * (part + 1) / parts * step, count)};
}

/// At most `Width` neighbouring values of c2, at one c0.
template <int Width>
struct Columns {
  Index c0, c2;
  Run run;

  static Index count(Extents extents) { return extents.c0 * ceil_div(extents.c2, Width); }

  Columns(Extents extents, Index number)
      : c0(number / ceil_div(extents.c2, Width)), c2(number % ceil_div(extents.c2, Width) * Width),
        run{int(min(Width, extents.c2 - c2))} {}
};

/// The fewest pointwise elements that justify one more thread. Other work is counted in this unit.
constexpr Index elements_per_part = 8192;

inline int count_parts(const Launch &launch, Index elements, Index items) {
  return int(max(1, min(min(launch.threads, items), elements / elements_per_part)));
}

/// Always asks for all `threads`, since libgomp destroys those that a smaller team leaves idle.
[[gnu::noinline]] inline void run_parts([[maybe_unused]] int threads, int parts,
                                        void (*work)(const void *, int), const void *context) {
  if (parts == 1)
    return work(context, 0);
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(static, 1)
#endif
  for (int part = 0; part < parts; ++part)
    work(context, part);
}

/// Calls work(part) for each part. `work` is compiled once, for both the serial and parallel case.
template <class Work>
SSMC_INLINE void parallel(const Launch &launch, int parts, const Work &work) {
  const auto call = [](const void *context, int part)
                        __attribute__((noinline)) { (*static_cast<const Work *>(context))(part); };
  run_parts(launch.threads, parts, call, &work);
}

} // namespace ssmc::cpu
