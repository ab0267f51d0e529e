// map: body(c0, c1, c2) at every point.
//
// Layout     That of the stage; runs go along c2.
// Ownership  A thread has one run, and consecutive threads have consecutive runs, across rows.
// Cost       The stage's bytes, once. Two multiplications a run recover the coordinates.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

template <class Body>
struct Map {
  static constexpr int threads = 256, resident = 0, shared_bytes = 0;
  Extents extents;
  Divisor runs, middle;
  Body body;

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, run] = runs.divide(block * threads + thread_index());
    const auto [c0, c1] = middle.divide(row);
    const Index c2 = run * Body::width;
    if (c0 < extents.c0)
      call<Body::width>(body, extents.c2 - c2, c0, c1, c2, Nothing{}, Nothing{});
  }
};

template <class Body>
Status map(const Launch &launch, Extents extents, const Body &body) {
  const Index runs = ceil_div(extents.c2, Body::width);
  return start(launch, ceil_div(extents.c0 * extents.c1 * runs, Map<Body>::threads),
               Map<Body>{extents, runs, extents.c1, body});
}

} // namespace ssmc::cuda
