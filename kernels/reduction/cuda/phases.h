// What the reductions' kernels share: their phases as one argument, and the size of a full grid.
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

/// The blocks of a reduction that fill the GPU.
inline cudaError_t count_blocks_to_fill(Index &blocks) {
  int multiprocessors = 0;
  const cudaError_t error = count_multiprocessors(multiprocessors);
  blocks = Index(multiprocessors) * 8;
  return error;
}

} // namespace ssmc::cuda
