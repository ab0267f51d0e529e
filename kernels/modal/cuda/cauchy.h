// cauchy: store(0, row, l) takes, for each g, the sum over n of
//   v[g, row, n] / (z[row, l] - w[row, n])^Power.
//
// Layout     Shared memory holds 256 sources at a time, each with its values side by side.
// Ownership  A thread has one target and its sums, in registers. Where targets are few and sources
//            many, as in backward, up to eight warps share a target's sources.
// Cost       The stages' bytes; for each pair, one division, 14 operations, and 4 for each g.
#pragma once

#include "reduction/cuda/combine.h"

#include "common/cauchy.h"

namespace ssmc::cuda {

template <class T, int Power, class Sources, class Targets, class Store>
struct Cauchy {
  static constexpr int planes = Store::inputs, piece = 16 / sizeof(T);
  static constexpr int pitch = ceil_div(2 + planes, piece) * piece;
  static constexpr int threads = 256, resident = 2, shared_bytes = threads * pitch * sizeof(T);

  CauchyShape shape;
  int log2_across; ///< A block has 1 << log2_across targets.
  Divisor blocks;
  Sources sources;
  Targets targets;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, which] = blocks.divide(block);
    const int across = 1 << log2_across, slice = thread_index() >> log2_across;
    const Index target = which * across + (thread_index() & (across - 1));
    const auto z = load_values<T, 2>(targets, shape.targets - target, 0, row, target);

    T totals[planes] = {};
    for (Index first = 0; first < shape.sources; first += threads) {
      const int count = int(least<Index>(threads, shape.sources - first));
      sync_block();
      if (thread_index() < count) {
        T values[pitch] = {};
        sources(Run<1>{1}, Index(0), row, first + thread_index(), Nothing{},
                [&](int k, int, T x) { values[k] = x; });
        store_vector(shared_memory<T>() + thread_index() * pitch, values);
      }
      sync_block();
      const int slices = threads >> log2_across;
      for (int n = target < shape.targets ? slice : count; n < count;) {
        T sums[planes] = {};
#pragma unroll 2
        for (const int end = least(count, n + cauchy_terms_at_once * slices); n < end;
             n += slices) {
          T source[pitch];
          load_vector(source, shared_memory<T>() + n * pitch);
          add_cauchy_terms<T, Power>(sums, z.at[0][0] - source[0], z.at[1][0] - source[1],
                                     source + 2, 1);
        }
#pragma unroll
        for (int k = 0; k < planes; ++k)
          totals[k] += sums[k];
      }
    }
    combine_across<Combine::Sum, threads>(totals, across, threads);
    if (slice == 0 && target < shape.targets)
      store(Run<1>{1}, Index(0), row, target, [&](int k, int) { return totals[k]; }, Nothing{});
  }
};

template <class T, int Power, class Sources, class Targets, class Store>
Status cauchy(const Launch &launch, CauchyShape shape, const Sources &sources,
              const Targets &targets, const Store &store) {
  const int log2_across = clamp(ceil_log2(shape.targets), 5, 8);
  const Index blocks = ceil_div(shape.targets, 1 << log2_across);
  return start(launch, shape.rows * blocks,
               Cauchy<T, Power, Sources, Targets, Store>{shape, log2_across, blocks, sources,
                                                         targets, store});
}

} // namespace ssmc::cuda
