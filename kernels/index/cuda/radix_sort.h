// CUB's stable radix sort of pairs, on the launch's stream and in its workspace.
#pragma once

#include "support/cuda/grid.h"

// CUB would otherwise open a profiler's range around each call.
#define NVTX_DISABLE
// The CUDA runtime in PyTorch's packages may be of a later minor release than nvcc.
#define CCCL_DISABLE_CTK_COMPATIBILITY_CHECK
#include <cub/device/device_radix_sort.cuh>

namespace ssmc::cuda {

/// The most pairs that one sort takes.
constexpr Index longest_radix_sort = INT32_MAX;

/// An array to sort, and the room into which each pass moves it. Its elements are in `Current()`.
template <class T>
cub::DoubleBuffer<T> take_sort_buffer(Workspace &workspace, Index count) {
  T *const first = workspace.take<T>(count);
  return {first, workspace.take<T>(count)};
}

/// Sorts by the lowest `bits` of the keys. Its scratch is the unused rest of `workspace`.
template <class Key>
Status radix_sort(const Launch &launch, Workspace workspace, Index count, int bits,
                  cub::DoubleBuffer<Key> &keys, cub::DoubleBuffer<uint32_t> &values) {
  size_t bytes = 0;
  const auto sort = [&](void *scratch) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, int(count), 0, bits,
                                           static_cast<cudaStream_t>(launch.stream));
  };
  SSMC_TRY(sort(nullptr));
  void *const scratch = workspace.take<char>(Index(bytes));
  return launch.measure ? nullptr : to_status(sort(scratch));
}

} // namespace ssmc::cuda
