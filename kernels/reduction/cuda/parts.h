// Partial results in the workspace. A sum that is split across blocks leaves one part from each,
// and a second launch adds them in a fixed order: atomics would not repeat bit for bit.
//
// Layout     [part][value][batch][line][position]. Lines are padded to whole runs.
// Ownership  In the second launch a thread has one run, through all the parts.
// Cost       Each part is written once and read once, mostly in L2.
#pragma once

#include "pointwise/cuda/map.h"

namespace ssmc::cuda {

template <class T, int Count, int Width>
struct Parts {
  Parts() = default;
  Parts(Workspace &workspace, Index count, Extents extents)
      : count(count), extents(extents), pitch(ceil_div(extents.c2, Width) * Width),
        plane(extents.c0 * extents.c1 * pitch), data(workspace.take<T>(count * Count * plane)) {}

  __host__ __device__ Index offset(Index part, int value, Index batch, Index line) const {
    return (part * Count + value) * plane + (batch * extents.c1 + line) * pitch;
  }

  SSMC_INLINE void put(Index part, Index batch, Index line, Index position,
                       const Values<T, Count, Width> &values) const {
#pragma unroll
    for (int k = 0; k < Count; ++k)
      store_vector(data + offset(part, k, batch, line) + position, values.at[k]);
  }

  SSMC_INLINE Values<T, Count, Width> get(Index part, Index batch, Index line,
                                          Index position) const {
    Values<T, Count, Width> values;
#pragma unroll
    for (int k = 0; k < Count; ++k)
      load_vector(values.at[k], data + offset(part, k, batch, line) + position);
    return values;
  }

  Index count = 0; ///< Zero when the sum is not split.
  Extents extents{};
  Index pitch = 0, plane = 0;
  T *data = nullptr;
};

/// A stage for `map` that adds the parts and hands the sums to `store`, whose inner coordinate is
/// the position.
template <class T, int Count, class Store>
struct AddParts {
  static constexpr int width = Store::width;
  Parts<T, Count, width> parts;
  Store store;

  SSMC_INLINE void operator()(Run<width> run, Index batch, Index line, Index position, Nothing,
                              Nothing) const {
    auto sums = parts.get(0, batch, line, position);
    for (Index part = 1; part < parts.count; ++part) {
      const auto terms = parts.get(part, batch, line, position);
#pragma unroll
      for (int i = 0; i < Count * width; ++i)
        sums.at[i / width][i % width] += terms.at[i / width][i % width];
    }
    if constexpr (Store::inner == 2)
      store(run, batch, line, position, sums.in(), Nothing{});
    else
      store(run, batch, position, line, sums.in(), Nothing{});
  }
};

template <class T, int Count, class Store>
Status add_parts(const Launch &launch, const Parts<T, Count, Store::width> &parts,
                 const Store &store) {
  return map(launch, parts.extents, AddParts<T, Count, Store>{parts, store});
}

} // namespace ssmc::cuda
