// scan: store(c0, c1, c2) takes load's values, combined, at (c0, i, c2) for i <= c1.
//
// Layout     Neighbouring threads have neighbouring lines, and then neighbouring chunks of them.
// Ownership  A line is cut into as many chunks as it has threads, all in one block. A thread sums
//            its chunk, adds the sums of the chunks before it, and goes over its chunk again.
// Cost       Load's bytes twice if lines are cut, the second time from cache; store's once.
#pragma once

#include "cuda/combine.h"
#include "cuda/element.h"

namespace ssmc::cuda {

template <class T, class Load, class Store>
struct Scan {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  static constexpr int threads = 256, resident = 0, shared_bytes = threads * sizeof(Total);
  Extents extents;
  Divisor columns;
  int lane_bits; ///< A block has 1 << lane_bits lines.
  Load load;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const int lanes = 1 << lane_bits, lane = thread_index() & (lanes - 1);
    const auto [c0, c2] = columns.divide(block * lanes + lane);
    const Index length = c0 < extents.c0 ? extents.c1 : 0;
    const Index chunk = (length + (threads >> lane_bits) - 1) * lanes / threads;
    const Index first = (thread_index() >> lane_bits) * chunk, stop = least(first + chunk, length);
    Total total = identity<Load::combine, Total>();
    const auto take = [&](Total x) { total = combine<Load::combine>(total, x); };
    if (lanes < threads) {
      for (Index c1 = first; c1 < stop; ++c1)
        take(load_element<T>(load, c0, c1, c2));
      store_as(shared_memory<Total>() + thread_index(), total);
      sync_block();
      total = identity<Load::combine, Total>();
      for (int earlier = lane; earlier < thread_index(); earlier += lanes)
        take(load_as<Total>(shared_memory<Total>() + earlier));
    }
    for (Index c1 = first; c1 < stop; ++c1) {
      take(load_element<T>(load, c0, c1, c2));
      store_element(store, c0, c1, c2, T(total));
    }
  }
};

template <class T, class Load, class Store>
Status scan(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  using Kernel = Scan<T, Load, Store>;
  // Chunks of about eight elements fill a memory sector; lines side by side fill a warp.
  const int all = ceil_log2(Kernel::threads), across = least(ceil_log2(extents.c2), 5);
  const int lane_bits = most(all - ceil_log2(ceil_div(extents.c1, 8)), across);
  return start(launch, ceil_div(extents.c0 * extents.c2, Index(1) << lane_bits),
               Kernel{extents, extents.c2, lane_bits, load, store});
}

} // namespace ssmc::cuda
