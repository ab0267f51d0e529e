// The counter-based generator. A draw is a function of (seed, stream, index), so backward
// regenerates a mask instead of storing it, and both targets and the interpreter agree bit for bit.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define SSMC_ANYWHERE __host__ __device__ __forceinline__
#else
#define SSMC_ANYWHERE inline __attribute__((always_inline))
#endif

namespace ssmc {

/// The output function of SplitMix64 (Steele, Lea and Flood, 2014).
SSMC_ANYWHERE uint64_t scramble(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

/// Uniform on [0, 1), in steps of 2^-24.
SSMC_ANYWHERE float uniform(int64_t seed, int64_t stream, int64_t index) {
  constexpr uint64_t golden = 0x9e3779b97f4a7c15ULL;
  const uint64_t key = scramble(scramble(uint64_t(seed)) + golden * uint64_t(stream + 1));
  return float(int32_t(scramble(key + golden * uint64_t(index)) >> 40)) * 0x1p-24F;
}

} // namespace ssmc
