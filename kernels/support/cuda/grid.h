// How templates size and start their kernels. Nothing here allocates or synchronises, so every
// launch can be captured in a CUDA graph.
#pragma once

#include "common/launch.h"
#include "support/cuda/hardware.h"

#define SSMC_TRY(...)                                                                              \
  do {                                                                                             \
    if (const ::ssmc::Status failure = ::ssmc::cuda::to_status(__VA_ARGS__))                       \
      return failure;                                                                              \
  } while (false)

namespace ssmc::cuda {

inline Status to_status(Status status) { return status; }
inline Status to_status(cudaError_t error) {
  if (error == cudaErrorInsufficientDriver)
    return "NVIDIA's driver is missing, or older than the nvcc that compiled the kernels; update "
           "it, or set SSMC_NVCC to an nvcc of the CUDA release that nvidia-smi shows";
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

constexpr int warp_size = 32;

SSMC_INLINE int lane_index() { return thread_index() % warp_size; }
SSMC_INLINE int warp_index() { return thread_index() / warp_size; }

template <class T>
__host__ __device__ constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
__host__ __device__ constexpr T most(T a, T b) {
  return a > b ? a : b;
}
template <class T>
__host__ __device__ constexpr T clamp(T x, T low, T high) {
  return most(low, least(x, high));
}
__host__ __device__ constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

__host__ __device__ constexpr int ceil_log2(Index x) {
  int bits = 0;
  while ((Index(1) << bits) < x)
    ++bits;
  return bits;
}

/// Divides numbers in [0, 2^63) by multiplying (Granlund and Montgomery, 1994): a GPU has no
/// instruction for it.
class Divisor {
public:
  struct Result {
    Index quotient, remainder;
  };

  Divisor(Index divisor)
      : value(divisor), shift(ceil_log2(divisor)),
        magic(uint64_t((__uint128_t(1) << (63 + shift)) / uint64_t(divisor)) + 1) {}

  SSMC_INLINE Result divide(Index x) const {
    const auto quotient = Index(__umul64hi(uint64_t(x) << 1, magic) >> shift);
    return {quotient, x - quotient * value};
  }

  Index value;

private:
  int shift;
  uint64_t magic;
};

/// Hands out 256-byte aligned pieces of a launch's workspace, and measures them.
class Workspace {
public:
  explicit Workspace(const Launch &launch) : launch(launch) {}

  template <class T>
  T *take(Index count) {
    const size_t start = used;
    used += size_t(ceil_div(count * Index(sizeof(T)), 256)) * 256;
    if (launch.measuring(used))
      return nullptr;
    return reinterpret_cast<T *>(static_cast<char *>(launch.workspace) + start);
  }

private:
  const Launch &launch;
  size_t used = 0;
};

inline cudaError_t device_attribute(cudaDeviceAttr attribute, int &value) {
  int device = 0;
  const cudaError_t error = cudaGetDevice(&device);
  return error == cudaSuccess ? cudaDeviceGetAttribute(&value, attribute, device) : error;
}

inline cudaError_t count_multiprocessors(int &count) {
  return device_attribute(cudaDevAttrMultiProcessorCount, count);
}

/// Chooses how many rows of the batch each worker takes. A worker has one channel and needs the
/// time `duration(rows)`, and `capacity` workers run at once.
template <class Duration>
Index best_rows_each(Index batch, Index channels, Index capacity, Duration duration) {
  const auto cost = [&](Index rows_each) {
    return ceil_div(channels * ceil_div(batch, rows_each), capacity) * duration(rows_each);
  };
  Index best = batch;
  for (Index splits = 2; splits < 2 * batch; splits += ceil_div(splits, 4)) {
    const Index rows_each = ceil_div(batch, splits);
    if (cost(rows_each) < cost(best))
      best = rows_each;
  }
  return best;
}

/// The one entry point. A kernel is a struct with its arguments, its stages among them, and
///   threads        in a block
///   resident       the blocks that should fit on a multiprocessor, which caps the registers; 0
///                  leaves the balance to the compiler
///   shared_bytes   of dynamic shared memory
///   operator()     which takes the block's index.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, Kernel::resident)
    run(const __grid_constant__ Kernel kernel, Index first_block, const bool *condition) {
  if (!condition || *condition)
    kernel(first_block + block_index());
}

/// Starts a kernel on the launch's stream. When measuring, it only loads the kernel, so a template
/// takes the same path in both modes.
template <class Kernel>
Status start(const Launch &launch, Index blocks, const Kernel &kernel) {
  // Opting in to more than 48 KB holds for one device, and a run may not be on the one measured.
  if (launch.measure || Kernel::shared_bytes > 48 << 10) {
    int limit = 0;
    SSMC_TRY(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, limit));
    if (Kernel::shared_bytes > limit)
      return "this GPU has too little shared memory; compile for its own architecture";
    SSMC_TRY(cudaFuncSetAttribute(run<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  Kernel::shared_bytes));
  }
  if (launch.measure)
    return nullptr;
  constexpr Index largest_grid = INT32_MAX;
  for (Index first = 0; first < blocks; first += largest_grid) {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(least(blocks - first, largest_grid)));
    config.blockDim = dim3(Kernel::threads);
    config.dynamicSmemBytes = Kernel::shared_bytes;
    config.stream = static_cast<cudaStream_t>(launch.stream);
    SSMC_TRY(cudaLaunchKernelEx(&config, run<Kernel>, kernel, first, launch.condition));
  }
  return nullptr;
}

} // namespace ssmc::cuda
