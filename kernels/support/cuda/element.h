// Calls a stage on a single element, for templates whose accesses follow no run.
#pragma once

#include "support/cuda/stage.h"

namespace ssmc::cuda {

template <class T, class Stage>
SSMC_INLINE T load_element(const Stage &stage, Index c0, Index c1, Index c2) {
  Values<T, 1, 1> value{};
  stage(Run<1>{1}, c0, c1, c2, Nothing{}, value.out());
  return value.at[0][0];
}

template <class T, class Stage>
SSMC_INLINE void store_element(const Stage &stage, Index c0, Index c1, Index c2, T x) {
  const Values<T, 1, 1> value{{{x}}};
  stage(Run<1>{1}, c0, c1, c2, value.in(), Nothing{});
}

} // namespace ssmc::cuda
