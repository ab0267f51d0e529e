// What the templates that work along c1 share. A line is all of c1 at one c0 and c2. Their stages
// run either along a line (inner 1, with c2 of extent one) or across neighbouring lines (inner 2).
#pragma once

#include "support/cpu/parallel.h"

namespace ssmc::cpu::lines {

/// The elements that a template holds on its stack at once.
constexpr int tile_size = 256;

/// A bundle is a group of adjacent lines, whose elements are laid out [c1][line].
using Bundle = Columns<tile_size>;

/// The part of a bundle that one run of a stage covers.
struct Tile {
  Index c1;
  Run run;
};

/// Calls visit(tile) over the first `length` elements of a bundle's lines, in order.
template <int Inner, class Visit>
SSMC_INLINE void for_each_tile(Bundle bundle, Index length, const Visit &visit) {
  for (Index c1 = 0; c1 < length; c1 += Inner == 1 ? tile_size : 1)
    visit(Tile{c1, {Inner == 1 ? int(min(tile_size, length - c1)) : bundle.run.count}});
}

/// Calls work(bundle, memory) for every bundle. A thread has whole bundles, and `count` values of
/// memory for each of a bundle's lines.
template <class T, class Work>
Status for_each_bundle(const Launch &launch, Extents extents, Index count, const Work &work) {
  const Index bundles = Bundle::count(extents);
  const Index each = round_up(count * min(tile_size, extents.c2), 64);
  const int parts = count_parts(launch, extents.c0 * max(extents.c1, count) * extents.c2, bundles);
  if (launch.measuring(parts * each * sizeof(T)))
    return nullptr;
  parallel(launch, parts, [&](int part) {
    const Range range = share(bundles, part, parts);
    for (Index number = range.begin; number < range.end; ++number)
      work(Bundle(extents, number), static_cast<T *>(launch.workspace) + part * each);
  });
  return nullptr;
}

} // namespace ssmc::cpu::lines
