// How a scan along c1 divides its work. A line is all of c1 at one c0 and c2. A block has a bundle
// of neighbouring lines, and goes along one section of them, a run for each thread at a time.
#pragma once

#include "common/problems.h"
#include "support/cuda/grid.h"

namespace ssmc::cuda {

template <int Threads, int Width>
struct Sections {
  Extents extents;
  Divisor columns, count;
  Index length;  ///< The elements of a line that a section has. The last may have fewer.
  int lane_bits; ///< A bundle has 1 << lane_bits lines.

  /// Lines that are too few to fill the chip get several sections.
  static Sections plan(Extents extents, int multiprocessors) {
    // Lines that lie side by side fill a warp; short ones share a block.
    const int all = ceil_log2(Threads), across = least(ceil_log2(extents.c2), 5);
    const int lane_bits = most(all - ceil_log2(ceil_div(extents.c1, Width)), across);
    const Index bundles = ceil_div(extents.c0 * extents.c2, Index(1) << lane_bits);

    // A section must be long enough to justify a second launch.
    const Index step = Index(Threads >> lane_bits) * Width, steps = ceil_div(extents.c1, step);
    const auto wanted = clamp<Index>(Index(4) * multiprocessors / bundles, 1, steps / 4);
    const Index length = ceil_div(steps, wanted) * step;
    return {extents, extents.c2, ceil_div(extents.c1, length), length, lane_bits};
  }

  Index lines() const { return extents.c0 * extents.c2; }
  Index blocks() const { return ceil_div(lines(), Index(1) << lane_bits) * count.value; }

  /// What one thread has. It is number `rank` of the `team` that shares its line.
  struct Place {
    int lanes, rank, team;
    Index line, section, c0, c2;
    bool exists; ///< The last bundle may reach past the last line.
  };

  SSMC_INLINE Place place(Index block) const {
    const int lanes = 1 << lane_bits;
    const auto [bundle, section] = count.divide(block);
    const Index line = bundle * lanes + (thread_index() & (lanes - 1));
    const auto [c0, c2] = columns.divide(line);
    return {
        lanes,          thread_index() >> lane_bits, Threads >> lane_bits, line, section, c0, c2,
        c0 < extents.c0};
  }
};

} // namespace ssmc::cuda
