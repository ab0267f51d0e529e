// The templates that can run on a part of their problem, which a Cut describes. None of them can
// fail.
#pragma once

#include "pointwise/cpu/map.h"
#include "product/cpu/gemm.h"
#include "product/cpu/thin_gemm.h"
#include "reduction/cpu/reduce_rows.h"
#include "shape/cpu/transpose.h"

namespace ssmc::cpu::tiled {

template <class Stage>
struct Shifted : Stage {
  Extents origin;

  template <class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) const {
    Stage::operator()(run, origin.c0 + c0, origin.c1 + c1, origin.c2 + c2, in, out);
  }
};

/// The indices of one launch that lie in a part.
struct Window {
  Extents origin, extents;

  template <class Stage>
  Shifted<Stage> operator()(const Stage &stage) const {
    return {stage, origin};
  }

  /// Moves a product's operands to the window, and returns the product's shape there.
  template <class In>
  GemmShape narrow(GemmShape shape, Matrix<const In> &a, Matrix<const In> &b) const {
    a.data += origin.c0 * a.batch + origin.c1 * a.row;
    b.data += origin.c0 * b.batch + origin.c2 * b.column;
    return {extents.c0, extents.c1, extents.c2, shape.k, shape.outer};
  }
};

/// Some steps of some sequences.
struct Part {
  Launch launch;
  Range batches, steps;
  Index length; ///< The steps of a whole sequence.
  /// If set, nothing is computed: map and thin_gemm only prefetch what their stages touch.
  bool prefetches = false;

  Window window(Cut cut, Extents whole) const {
    Index origin[3] = {}, extents[3] = {whole.c0, whole.c1, whole.c2};
    origin[cut.time] = steps.begin * cut.per_step;
    extents[cut.time] = steps.size() * cut.per_step;
    if (cut.batch == cut.time) {
      origin[cut.time] += batches.begin * length * cut.per_step;
      extents[cut.time] *= batches.size();
    } else {
      origin[cut.batch] = batches.begin;
      extents[cut.batch] = batches.size();
    }
    return {{origin[0], origin[1], origin[2]}, {extents[0], extents[1], extents[2]}};
  }
};

/// An empty run that prefetches `elements` of each operand.
struct AheadRun {
  static constexpr int count = 0;
  Index elements;

  template <class T>
  SSMC_INLINE void touch(const T *p) const {
    for (Index at = 0; at < elements; at += line_bytes / sizeof(T))
      prefetch_to_l2(p + at);
  }
};

template <class T, class Stage>
void prefetch(const Window &part, const Stage &stage) {
  constexpr bool last = Stage::inner == 2;
  const auto [c0, c1, c2] = part.origin;
  const AheadRun run{last ? part.extents.c2 : part.extents.c1};
  for (Index i = 0; i < part.extents.c0; ++i)
    for (Index j = 0; j < (last ? part.extents.c1 : part.extents.c2); ++j)
      stage(run, c0 + i, last ? c1 + j : c1, last ? c2 : c2 + j, Take<T>{nullptr}, Nothing{});
}

template <class T, int Groups, bool Tf32, class In, class Store>
void gemm(const Part &tile, Cut cut, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
          const Store &store) {
  const Window part = tile.window(cut, {shape.batch, shape.m, shape.n});
  if (tile.prefetches)
    return;
  shape = part.narrow(shape, a, b);
  cpu::gemm<T, Groups, Tf32>(tile.launch, shape, a, b, part(store));
}

template <class T, int Groups, class Store>
void thin_gemm(const Part &tile, Cut cut, GemmShape shape, Matrix<const T> a, Matrix<const T> b,
               const Store &store) {
  const Window part = tile.window(cut, {shape.batch, shape.m, shape.n});
  if (tile.prefetches)
    return prefetch<T>(part, store);
  const Shifted<Store> shifted = part(store);
  const bool is_small = product::small::suits(product::oriented<T, Groups>(shape, a, b, shifted));
  shape = part.narrow(shape, a, b);
  const auto own = product::oriented<T, Groups>(shape, a, b, shifted);
  product::thin::run<Groups>(tile.launch, own, shifted, is_small && product::small::suits(own));
}

template <class T, class... Stages>
void reduce_rows(const Part &tile, Cut cut, Extents extents, const Stages &...stages) {
  const Window part = tile.window(cut, extents);
  if (!tile.prefetches)
    cpu::reduce_rows<T>(tile.launch, part.extents, part(stages)...);
}

template <class T, class Load, class Store>
void transpose(const Part &tile, Cut cut, Extents extents, const Load &load, const Store &store) {
  const Window part = tile.window(cut, extents);
  if (!tile.prefetches)
    cpu::transpose<T>(tile.launch, part.extents, part(load), part(store));
}

template <class Stage>
void map(const Part &tile, Cut cut, Extents extents, const Stage &stage) {
  const Window part = tile.window(cut, extents);
  if (tile.prefetches)
    return prefetch<float>(part, stage);
  cpu::map(tile.launch, part.extents, part(stage));
}

} // namespace ssmc::cpu::tiled
