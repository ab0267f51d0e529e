// The current GPU as a `Device`. Compiled by nvcc on the user's machine. Not a stable interface.
#pragma once

#include "ssmc/device.h"

#include <cuda_runtime.h>

namespace ssmc::runtime {

inline Status cudaStatus(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

constexpr Device cudaDevice = {
    [](size_t bytes, void **out) { return cudaStatus(cudaMalloc(out, bytes ? bytes : 1)); },
    [](void *memory) { cudaFree(memory); },
    [](void *to, const void *from, size_t bytes) {
      return cudaStatus(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
    },
    [](void *to, const void *from, size_t bytes) {
      return cudaStatus(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
    },
    [] { return cudaStatus(cudaDeviceSynchronize()); },
};

/// Gives 80 for sm_80, and fails where there is no GPU.
inline Status computeCapability(int *out) {
  int count = 0, device = 0, major = 0, minor = 0;
  if (Status status = cudaStatus(cudaGetDeviceCount(&count)))
    return status;
  if (count == 0)
    return "the CUDA driver lists no device";
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  *out = 10 * major + minor;
  return cudaStatus(error);
}

} // namespace ssmc::runtime
