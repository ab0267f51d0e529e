// mlstm_stabiliser: gates(row, t, 0) gives the logarithms of an mLSTM's input and forget gate, and
// store(row, t, 0) takes m[t] = max(forget + m[t - 1], input). Two such steps compose into one of
// the same form, so this is a parallel scan.
//
// Layout     Neighbouring threads have neighbouring steps. Shared memory has each warp's steps
//            joined into one.
// Ownership  A block goes along a row, and carries m.
// Cost       The stages' bytes.
#pragma once

#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <class T, class Gates, class Store>
struct MlstmStabiliser {
  struct Step {
    T input, forget;

    SSMC_INLINE T after(T m) const { return maximum(forget + m, input); }
    SSMC_INLINE Step then(Step next) const { return {next.after(input), forget + next.forget}; }
  };
  static constexpr int threads = 256, warps = threads / warp_size, resident = 0;
  static constexpr int shared_bytes = warps * sizeof(Step);

  Index length;
  Gates gates;
  Store store;

  SSMC_INLINE void operator()(Index row) const {
    const int warp = warp_index();
    T carried = -T(INFINITY);
#pragma unroll 1
    for (Index first = 0; first < length; first += threads) {
      const Index t = first + thread_index();
      const auto given = load_values<T, 2>(gates, length - t, row, t, 0);
      Step so_far{given.at[0][0], t == 0 ? T(0) : given.at[1][0]}, all = so_far;
      for (int mask = 1; mask < warp_size; mask *= 2) {
        const Step other{shuffle_xor(all.input, mask), shuffle_xor(all.forget, mask)};
        const bool is_later = (thread_index() & mask) != 0;
        so_far = is_later ? other.then(so_far) : so_far;
        all = is_later ? other.then(all) : all.then(other);
      }
      sync_block();
      if (lane_index() == 0)
        store_as(shared_memory<Step>() + warp, all);
      sync_block();
      T m = 0;
      for (int other = 0; other < warps; ++other) {
        m = other == warp ? so_far.after(carried) : m;
        carried = load_as<Step>(shared_memory<Step>() + other).after(carried);
      }
      if (t < length)
        store_element(store, row, t, 0, m);
    }
  }
};

template <class T, class Gates, class Store>
Status mlstm_stabiliser(const Launch &launch, Extents extents, const Gates &gates,
                        const Store &store) {
  return start(launch, extents.c0, MlstmStabiliser<T, Gates, Store>{extents.c1, gates, store});
}

} // namespace ssmc::cuda
