// The phases of a reduction, as one argument of a kernel.
#pragma once

#include "support/cuda/grid.h"

namespace ssmc::cuda {

template <class... Phases>
struct PhaseList {
  static constexpr int width = 1;
};

template <class First, class... Rest>
struct PhaseList<First, Rest...> {
  static constexpr int width = most(First::width, PhaseList<Rest...>::width);
  PhaseList(const First &first, const Rest &...rest) : first(first), rest{rest...} {}
  First first;
  PhaseList<Rest...> rest;
};

} // namespace ssmc::cuda
