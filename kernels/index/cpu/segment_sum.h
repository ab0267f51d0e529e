// A scatter of sums whose index is the same all along c2: store(c0, j, c2) takes the sum of load's
// values at (c0, c1, c2) over the c1 at which `where` gives j. `where` runs along c1.
//
// Layout:    the totals of a bundle of lines are in the workspace, [j][line], in Total<T>.
// Ownership: a thread has a range of j in a bundle, and takes c1 in order, so sums repeat bit for
//            bit whatever the number of threads.
// Cost:      the stages' bytes, with the indices read once for each range; one addition a value.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/lines.h"

namespace ssmc::cpu {

template <class T, class Where, class Load, class Store>
Status segment_sum(const Launch &launch, Extents extents, Index targets, const Where &where,
                   const Load &load, const Store &store) {
  using Wide = Total<T>;
  constexpr Index totals_bytes = 512 << 10;
  const Index bundles = lines::Bundle::count(extents);
  const Index pitch = whole_lines<Wide>(min(lines::tile_size, extents.c2));
  // A range's totals stay in cache, unless reading the indices again would cost more than the sums.
  const Index span =
      min(targets, max(totals_bytes / sizeof(Wide) / pitch, ceil_div(8 * targets, pitch)));
  const Index work = extents.c0 * max(extents.c1, targets) * extents.c2;
  const int parts = count_parts(launch, work, bundles * targets);
  if (launch.covers_smaller)
    launch.measuring(parts * min(targets * pitch * sizeof(Wide),
                                 max(totals_bytes, (8 * targets + pitch) * sizeof(Wide))));
  if (launch.measuring(parts * span * pitch * sizeof(Wide)))
    return nullptr;

  parallel(launch, parts, [=](int part) {
    Wide *const totals = static_cast<Wide *>(launch.workspace) + part * span * pitch;
    const Range own = share(bundles * targets, part, parts);
    for (Index next = own.begin; next < own.end;) {
      const lines::Bundle at(extents, next / targets);
      const Index first = next % targets, count = min(min(span, targets - first), own.end - next);
      clear(totals, count * pitch);
      lines::for_each_tile<1>(at, extents.c1, [&](lines::Tile tile) {
        alignas(64) Index places[lines::tile_size];
        where(tile.run, at.c0, tile.c1, 0, Nothing{}, Give<Index>{places});
        for (int i = 0; i < tile.run.count; ++i)
          if (places[i] >= first && places[i] < first + count) {
            Wide *const total = totals + (places[i] - first) * pitch;
            load(at.run, at.c0, tile.c1 + i, at.c2, Nothing{},
                 [=](int, int v, T x) { total[v] += x; });
          }
      });
      for (Index j = 0; j < count; ++j)
        store(at.run, at.c0, first + j, at.c2, Take<T, Wide>{totals + j * pitch}, Nothing{});
      next += count;
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
