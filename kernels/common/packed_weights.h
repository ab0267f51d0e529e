// Memory in which a CPU kernel may leave its weights packed from one call to the next. Only a
// caller that knows when the weights change offers it, at the head of the launch's resources.
#pragma once

#include "common/launch.h"

namespace ssmc {

/// All that a packed form depends on, besides the elements.
struct Packing {
  const void *source;
  Index form[8];
};

template <class T>
struct Packed {
  T *data = nullptr; ///< Null if the kernel must pack into its workspace.
  bool is_filled = false;
};

struct PackedWeights : Resource {
  static constexpr char tag = 0;
  Packed<void> (*find)(PackedWeights *, const Packing &, size_t bytes);
};

/// A kernel that gets memory which is not filled must fill all of it.
template <class T>
__attribute__((always_inline)) inline Packed<T>
packed_weights(const Launch &launch, const Packing &packing, Index count) {
  Resource *const head = launch.resources && launch.threads == 1 ? *launch.resources : nullptr;
  if (!head || head->kind != &PackedWeights::tag)
    return {};
  auto *const all = static_cast<PackedWeights *>(head);
  const Packed<void> found = all->find(all, packing, count * sizeof(T));
  return {static_cast<T *>(found.data), found.is_filled};
}

} // namespace ssmc
