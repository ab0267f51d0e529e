// The way of a 16-bit operand on Hopper: from memory, in boxes of 64 x 64, to wgmma.
#pragma once

#include "product/cuda/fragments.h"
#include "support/cuda/hopper.h"

namespace ssmc::cuda {

template <class In>
struct alignas(1024) Box : FragmentLoads<Box<In>> {
  using Element = In;
  static constexpr int side = 64;
  In elements[side * side];

  SSMC_INLINE const In *place(unsigned row, unsigned column) const {
    return elements + row * side + (column ^ (row % 8 * 8));
  }

  /// wgmma's descriptor of 16 terms of a sum, from `term` on. The sum runs along the rows, or
  /// `Across` them. An operand of more than 64 lines goes on in the next boxes.
  template <bool Across>
  SSMC_INLINE uint64_t terms(int term) const {
    constexpr uint64_t to_next_box = Across ? sizeof(Box) : 16, to_next_rows = 1024, swizzle = 1;
    const uint32_t start = shared_address(elements + (Across ? term * side : term));
    return start >> 4 | to_next_box >> 4 << 16 | to_next_rows >> 4 << 32 | swizzle << 62;
  }
};

/// A kernel's shared memory, moved up to the alignment of its boxes.
template <class Shared>
SSMC_INLINE Shared &shared_boxes() {
  char *const first = shared_memory<char>();
  return *reinterpret_cast<Shared *>(first + -shared_address(first) % alignof(Shared));
}
template <class Shared>
constexpr int bytes_of_boxes = sizeof(Shared) + alignof(Shared);

/// The barriers of a ring of slots, each of which holds the boxes of one step. A slot is filled
/// only after a block's barrier has followed its last use, and another comes before it is awaited.
template <int Slots>
struct Arrivals {
  uint64_t barriers[Slots];

  SSMC_INLINE void init() {
    if (thread_index() == 0) {
      for (uint64_t &barrier : barriers)
        init_barrier(&barrier);
      publish_stores();
    }
  }
  SSMC_INLINE uint64_t *of(unsigned step) { return barriers + step % Slots; }
  /// Says that all of the step's copies have been started.
  SSMC_INLINE void close(unsigned step) {
    if (thread_index() == 0)
      arrive(of(step));
  }
  SSMC_INLINE void await(unsigned step) { wait_barrier(of(step), step / Slots); }
};

/// A tensor from which boxes are cut: its first axis is their columns, and its second their rows.
template <class In>
struct BoxSource {
  struct Axis {
    Index extent, stride;
  };

  TensorMap map{};
  const In *data = nullptr;
  Axis axes[5]{};
  bool is_mapped = false; ///< Whether the copy engine can read it. If not, the threads do, slowly.

  Status describe(const Launch &launch, const In *first, const Axis (&given)[5]) {
    data = first;
    is_mapped = reinterpret_cast<uintptr_t>(data) % 16 == 0;
    uint64_t extents[5], strides[4];
    for (int i = 0; i < 5; ++i) {
      const auto [extent, stride] = given[i];
      const bool repeats = extent == 1 || (i > 1 && stride == 0);
      axes[i] = {extent, repeats ? 0 : stride};
      is_mapped &= repeats || (i == 0 ? stride == 1 : stride > 0 && stride % 8 == 0);
      is_mapped &= extent < Index(1) << 30 && stride < Index(1) << 39;
      extents[i] = repeats ? 1 : extent;
      if (i > 0)
        strides[i - 1] = repeats ? 16 : stride * sizeof(In);
    }
    return is_mapped && !launch.measure ? encode(map, data, extents, strides) : nullptr;
  }

  /// Starts to fill `box` from this corner, with zeros beyond the first two axes' ends. All
  /// `Threads` of the block call it.
  template <int Threads>
  SSMC_INLINE void fetch(Box<In> &box, uint64_t *barrier, const Index (&at)[5]) const {
    if (!is_mapped) {
      copy_by_threads<Threads>(box, at);
    } else if (thread_index() == 0) {
      const auto along = [&](int i) { return axes[i].stride == 0 ? 0 : int(at[i]); };
      copy_box(&box, map, {int(at[0]), int(at[1]), along(2), along(3), along(4)}, barrier);
    }
  }

private:
  template <int Threads>
  SSMC_INLINE void copy_by_threads(Box<In> &box, const Index (&at)[5]) const {
    const In *corner = data;
#pragma unroll
    for (int i = 0; i < 5; ++i)
      corner += at[i] * axes[i].stride;
    const int column = lane_index() * 2;
#pragma unroll 1
    for (int row = warp_index(); row < box.side; row += Threads / warp_size) {
      Packed<In, 2> pair{};
#pragma unroll
      for (int v = 0; v < 2; ++v)
        if (at[1] + row < axes[1].extent && at[0] + column + v < axes[0].extent)
          pair.put(v, corner[row * axes[1].stride + (column + v) * axes[0].stride]);
      store_as(const_cast<In *>(box.place(row, column)), pair.words);
    }
    publish_stores();
  }
};

} // namespace ssmc::cuda
