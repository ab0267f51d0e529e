// A stand-in for what nvcc adds to C++: qualifiers, device mathematics and typed launches.
#pragma once

#include <cuda_runtime_api.h>
#include <emulator.h>
#include <math.h>
#include <string.h>
#include <typeinfo>

// NOLINTBEGIN(clang-diagnostic-reserved-*): these are CUDA's names
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126F ? x * 0 : x / y; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return uint64_t(__uint128_t(a) * b >> 64); }
// NOLINTEND(clang-diagnostic-reserved-*)

#pragma GCC visibility push(default)
extern "C" {
float rsqrtf(float x) noexcept;
double rsqrt(double x) noexcept;
void sincospif(float x, float *sine, float *cosine) noexcept;
void sincospi(double x, double *sine, double *cosine) noexcept;
}
#pragma GCC visibility pop

template <class T>
cudaError_t cudaMalloc(T **pointer, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void **>(pointer), bytes);
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute, int bytes) {
  if (bytes < 0 || bytes > ssmc::emulator::device().shared_bytes())
    return cudaErrorInvalidValue;
  ssmc::emulator::allow_shared_bytes(reinterpret_cast<const void *>(kernel), bytes);
  return cudaSuccess;
}

/// A kernel is named after the type of its first parameter, which holds its stages.
template <class First, class... Rest, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(First, Rest...),
                               Arguments &&...arguments) {
  static_assert(__is_trivially_copyable(First), "kernel parameters are copied as bytes");
  const dim3 grid = config->gridDim, block = config->blockDim;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1)
    return cudaErrorInvalidConfiguration;
  const auto thread = [&] { kernel(arguments...); };
  const char *fault = ssmc::emulator::run(
      {reinterpret_cast<const void *>(kernel), typeid(First).name(),
       (sizeof(First) + ... + sizeof(Rest)), grid.x, block.x, config->dynamicSmemBytes,
       config->stream, [](const void *closure) { (*static_cast<decltype(thread) *>(closure))(); },
       &thread});
  return fault ? cudaErrorLaunchFailure : cudaSuccess;
}
