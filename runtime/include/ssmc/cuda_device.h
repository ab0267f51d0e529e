// The current GPU as a `Device`. Compiled by nvcc on the user's machine. Not a stable interface.
#pragma once

#include "ssmc/device.h"
#include "support/cuda/grid.h"

namespace ssmc::runtime {

/// A strided copy, with a thread for each byte. Large copies are dense, and use cudaMemcpyAsync.
struct CopyKernel {
  static constexpr int threads = 256, resident = 0, shared_bytes = 0;
  Copy copy;

  __device__ void operator()(Index block) const {
    const Index byte = block * threads + cuda::thread_index();
    if (byte >= copy.count * copy.stretch)
      return;
    const Copy::Ends ends = copy[byte / copy.stretch];
    ends.to[byte % copy.stretch] = ends.from[byte % copy.stretch];
  }
};

inline Status copyOnGpu(const Copy &copy, void *stream) {
  if (copy.rank == 0)
    return cuda::to_status(cudaMemcpyAsync(copy.start.to, copy.start.from, copy.stretch,
                                           cudaMemcpyDeviceToDevice, cudaStream_t(stream)));
  Launch launch{};
  launch.stream = stream;
  return cuda::start(launch, cuda::ceil_div(copy.count * copy.stretch, CopyKernel::threads),
                     CopyKernel{copy});
}

constexpr Device cudaDevice = {
    [](size_t bytes, void **out) { return cuda::to_status(cudaMalloc(out, bytes ? bytes : 1)); },
    [](void *memory) { cudaFree(memory); },
    [](void *to, const void *from, size_t bytes) {
      SSMC_TRY(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
      // The copy may still be under way, and the caller's stream need not wait for it.
      return cuda::to_status(cudaStreamSynchronize(nullptr));
    },
    [](void *to, const void *from, size_t bytes) {
      return cuda::to_status(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
    },
    [] { return cuda::to_status(cudaDeviceSynchronize()); },
    copyOnGpu,
    [](const int64_t *from, int64_t *to, void *stream) {
      SSMC_TRY(cudaMemcpyAsync(to, from, sizeof *to, cudaMemcpyDeviceToHost, cudaStream_t(stream)));
      return cuda::to_status(cudaStreamSynchronize(cudaStream_t(stream)));
    },
    [](void *memory, size_t bytes, void *stream) {
      return cuda::to_status(cudaMemsetAsync(memory, 0, bytes, cudaStream_t(stream)));
    },
};

/// Fails where there is no GPU.
inline Status findGpu() {
  int count = 0;
  SSMC_TRY(cudaGetDeviceCount(&count));
  return count > 0 ? nullptr : "the CUDA driver lists no device";
}

} // namespace ssmc::runtime
