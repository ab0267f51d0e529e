// Runs a stage on several vectors at once, one instruction for each in turn. A function such as
// tanh is one long chain of dependent instructions, and a core looks too few instructions ahead to
// overlap the chains of consecutive vectors by itself. The results have the same bits either way.
#pragma once

#include "support/cpu/vector.h"

namespace ssmc::cpu {

/// The elements of one interleaved run: as many as a vector has bytes.
constexpr int interleaved_elements = vector_bytes;

/// Clang is asked for the vectors by a pragma of SSMC_EACH, which reads this run's type.
struct InterleavedRun : FixedRun<interleaved_elements> {};

template <>
inline constexpr int vectors_at_once<InterleavedRun> = interleaved_elements / lanes<float>;

/// A `Take` that also stores a byte for each element. GCC gives a loop enough elements at a time to
/// fill a vector of its narrowest type, and has no other way to be asked for four of floats.
template <class T>
struct TakeAndMark : Take<T> {
  uint8_t *marks;

  SSMC_INLINE T operator()(int k, int v) const {
    marks[v] = uint8_t(v);
    return Take<T>::operator()(k, v);
  }
};

/// It is a function of its own, or GCC would copy every constant to the stack before the loop.
template <class T, class Stage>
[[gnu::noinline]] void take_one_interleaved(const Stage &stage, Index c0, Index c1, Index c2,
                                            Take<T> in) {
  uint8_t marks[interleaved_elements];
  stage(InterleavedRun{}, c0, c1, c2, TakeAndMark<T>{in, marks}, Nothing{});
  __asm__ volatile("" : : "m"(marks));
}

/// Has a stage take as many of `count` elements as make whole interleaved runs, and returns how
/// many that is. It is none unless the stage is `chained`.
template <class T, class Stage>
SSMC_INLINE Index take_interleaved(const Stage &stage, Index count, Index c0, Index c1, Index c2,
                                   Take<T> in) {
  Index done = 0;
  if constexpr (requires { Stage::chained; })
    for (; done + interleaved_elements <= count; done += interleaved_elements)
      take_one_interleaved<T>(stage, c0, c1 + (Stage::inner == 1 ? done : 0),
                              c2 + (Stage::inner == 2 ? done : 0), {in.data + done, in.stride});
  return done;
}

} // namespace ssmc::cpu
