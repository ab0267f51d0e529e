// Everything that a kernel asks of the chip, for sm_75 and later. No other file holds PTX or a
// thread built-in, and every access to shared memory goes through this one. Asynchronous copies and
// `mma` need sm_80, so for an older chip the compiler picks templates that use neither.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#define SSMC_INLINE __device__ __forceinline__

namespace ssmc::cuda {

SSMC_INLINE int thread_index() { return int(threadIdx.x); }
SSMC_INLINE int block_index() { return int(blockIdx.x); }

/// Returns `x`, but keeps the compiler from hoisting its uses out of a loop, which costs registers.
SSMC_INLINE int not_hoisted(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

SSMC_INLINE void sync_block() { __syncthreads(); }
SSMC_INLINE void sync_warp() { __syncwarp(); }

/// The `x` of the lane whose index differs by `mask`. The whole warp takes part.
template <class T>
SSMC_INLINE T shuffle_xor(T x, int mask) {
  return __shfl_xor_sync(0xffffffffU, x, mask);
}

/// The index of the lowest set bit. `x` must not be zero.
SSMC_INLINE int lowest_bit(uint64_t x) { return __ffsll(static_cast<long long>(x)) - 1; }

template <class T>
SSMC_INLINE T *shared_memory() {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return reinterpret_cast<T *>(dynamic_shared);
}

/// Accesses to global or shared memory at an address that is aligned as V is.
template <class V>
SSMC_INLINE V load_as(const void *p) {
  return *static_cast<const V *>(p);
}

template <class V>
SSMC_INLINE void store_as(void *p, const V &value) {
  *static_cast<V *>(p) = value;
}

/// Reads 16 bytes of a constant table. It is volatile so that the compiler does not hoist it out of
/// a loop, into registers that the loop cannot spare.
SSMC_INLINE void load_constants(float (&x)[4], const float *p) {
  asm volatile("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
               : "l"(__cvta_generic_to_global(p)));
}

SSMC_INLINE void prefetch_to_l2(const void *p) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

SSMC_INLINE uint32_t shared_address(const void *p) { return uint32_t(__cvta_generic_to_shared(p)); }

/// Starts to fill 16 bytes of shared memory with `bytes` bytes from `global`, then zeros.
SSMC_INLINE void copy_async(void *shared, const void *global, int bytes) {
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes)
      : "memory");
}

SSMC_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups of copies are unfinished.
template <int Pending>
SSMC_INLINE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// NOLINTBEGIN(bugprone-branch-clone): the check does not read assembly

/// ldmatrix: lanes 8 i to 8 i + 7 name the rows of the 8 x 8 matrix that goes to x[i].
template <bool Transposed>
SSMC_INLINE void load_matrices(uint32_t (&x)[4], const void *row) {
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row))
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/// mma.m16n8k16: c += a b, in PTX's fragment layouts, on bfloat16 or float16 operands.
template <bool IsBFloat>
SSMC_INLINE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (IsBFloat)
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  else
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// 2^x to within 2 ulp, in one instruction. A result below the normal range is zero.
SSMC_INLINE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

SSMC_INLINE float half_to_float(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

/// Rounds two floats to bfloat16 or float16, to nearest even.
template <bool IsBFloat>
SSMC_INLINE uint32_t round_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  const auto round = [](float x) -> uint32_t {
    if constexpr (IsBFloat) {
      const uint32_t bits = __float_as_uint(x);
      return x != x ? 0x7fffU : (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
    } else {
      uint16_t half;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
      return half;
    }
  };
  return round(low) | round(high) << 16U;
#else
  uint32_t pair;
  if constexpr (IsBFloat)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#endif
}

// NOLINTEND(bugprone-branch-clone)

} // namespace ssmc::cuda
