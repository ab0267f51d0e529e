// short_scatter: scatter for lines of a few indices, as in the gradient of a cross-entropy or of
// topk. It sorts nothing and needs no workspace.
//
// Layout     That of the stages; runs go along their inner coordinate.
// Ownership  A thread has one run of the result, and checks every index of its line.
// Cost       Store's bytes once, and each value once. Indices are read again, from cache.
#pragma once

#include "pointwise/cuda/map.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

/// A stage for `map`, whose last coordinate is the stages' inner one.
template <class T, class Where, class Load, class Store>
struct ShortScatter {
  static constexpr int width = Store::width;
  static constexpr bool along_targets = Store::inner == 1;
  Index length;
  Where where;
  Load load;
  Store store;

  SSMC_INLINE void operator()(Run<width> run, Index c0, Index middle, Index last, Nothing,
                              Nothing) const {
    const Index j = along_targets ? last : middle, c2 = along_targets ? middle : last;
    auto totals = identities<Load::combine, T, 1, width>();
#pragma unroll 1
    for (Index c1 = 0; c1 < length; ++c1) {
      Values<Index, 1, width> index{};
      Values<T, 1, width> terms{};
      bool named[width] = {}, any = false;
      if constexpr (along_targets)
        index.at[0][0] = load_element<Index>(where, c0, c1, c2);
      else
        where(run, c0, c1, c2, Nothing{}, index.out());
      SSMC_EACH (v, run) {
        named[v] = along_targets ? index.at[0][0] == j + v : index.at[0][v] == j;
        any |= named[v];
      }
      if (!any)
        continue;
      if constexpr (along_targets)
        terms.at[0][0] = load_element<T>(load, c0, c1, c2);
      else
        load(run, c0, c1, c2, Nothing{}, terms.out());
#pragma unroll
      for (int v = 0; v < width; ++v)
        if (named[v])
          totals.at[0][v] =
              combine<Load::combine>(totals.at[0][v], terms.at[0][along_targets ? 0 : v]);
    }
    store(run, c0, j, c2, totals.in(), Nothing{});
  }
};

template <class T, class Where, class Load, class Store>
Status short_scatter(const Launch &launch, Extents extents, Index targets, const Where &where,
                     const Load &load, const Store &store) {
  using Body = ShortScatter<T, Where, Load, Store>;
  return map(launch,
             Body::along_targets ? Extents{extents.c0, extents.c2, targets}
                                 : Extents{extents.c0, targets, extents.c2},
             Body{extents.c1, where, load, store});
}

} // namespace ssmc::cuda
