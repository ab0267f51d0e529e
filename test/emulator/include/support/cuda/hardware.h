// Replaces kernels/support/cuda/hardware.h, which documents each primitive, on the host.
#pragma once

#include "support/cpu/numbers.h"

#include <cuda_runtime.h>
#include <emulator.h>

#define SSMC_INLINE inline

namespace ssmc::cuda {

using emulator::block_index;
using emulator::commit_copies;
using emulator::copy_async;
using emulator::sync_warp;
using emulator::thread_index;

inline int not_hoisted(int x) { return x; }

inline void sync_block(int line = __builtin_LINE()) { emulator::sync_block(line); }

template <class T>
T shuffle_xor(T x, int mask) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &x, sizeof(T));
  bits = emulator::shuffle_xor(bits, mask);
  __builtin_memcpy(&x, &bits, sizeof(T));
  return x;
}

inline int lowest_bit(uint64_t x) { return __builtin_ctzll(x); }

template <class T>
T *shared_memory() {
  return static_cast<T *>(emulator::shared_memory());
}

// Inlined, because the check tells one instruction from another by its return address.
template <class V>
[[gnu::always_inline]] inline V load_as(const void *p) {
  emulator::check_access(p, sizeof(V), alignof(V), false);
  return *static_cast<const V *>(p);
}

template <class V>
[[gnu::always_inline]] inline void store_as(void *p, const V &value) {
  emulator::check_access(p, sizeof(V), alignof(V), true);
  *static_cast<V *>(p) = value;
}

inline void load_constants(float (&x)[4], const float *p) {
  emulator::check_access(p, sizeof(x), sizeof(x), false);
  __builtin_memcpy(x, p, sizeof(x));
}

/// Reads a byte, so that a prefetch from outside a tensor can fault.
inline void prefetch_to_l2(const void *p) { (void)*static_cast<const volatile char *>(p); }

template <int Pending>
void wait_copies() {
  emulator::wait_copies(Pending);
}

template <bool Transposed>
void load_matrices(uint32_t (&x)[4], const void *row) {
  emulator::load_matrices(x, row, Transposed);
}

template <bool IsBFloat>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::mma(c, a, b0, b1, IsBFloat);
}

inline float fast_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

using cpu::half_to_float;

template <bool IsBFloat>
uint32_t round_pair(float low, float high) {
  if constexpr (IsBFloat)
    return cpu::float_to_bfloat(low) | uint32_t(cpu::float_to_bfloat(high)) << 16;
  else
    return cpu::float_to_half(low) | uint32_t(cpu::float_to_half(high)) << 16;
}

} // namespace ssmc::cuda
