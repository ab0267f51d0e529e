// Elements of the types that NVIDIA's libraries take.
#pragma once

#include "support/cpu/numbers.h"

#include <cublasLt.h>

namespace ssmc::emulator {

inline double get(const void *data, cudaDataType type, int64_t index) {
  if (type == CUDA_R_64F)
    return static_cast<const double *>(data)[index];
  if (type == CUDA_R_32F)
    return static_cast<const float *>(data)[index];
  const uint16_t bits = static_cast<const uint16_t *>(data)[index];
  return type == CUDA_R_16F ? cpu::half_to_float(bits) : cpu::bfloat_to_float(bits);
}

inline void put(void *data, cudaDataType type, int64_t index, double x) {
  if (type == CUDA_R_64F)
    static_cast<double *>(data)[index] = x;
  else if (type == CUDA_R_32F)
    static_cast<float *>(data)[index] = float(x);
  else
    static_cast<uint16_t *>(data)[index] =
        type == CUDA_R_16F ? cpu::float_to_half(float(x)) : cpu::float_to_bfloat(float(x));
}

/// TF32 keeps ten bits of a float's significand.
inline double to_tf32(double x) {
  return __builtin_isfinite(x) ? cpu::from_bits((cpu::to_bits(float(x)) + 0x1000U) & ~0x1fffU) : x;
}

} // namespace ssmc::emulator
