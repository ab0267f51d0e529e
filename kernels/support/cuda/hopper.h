// What a kernel asks of sm_90a alone: the copy engine (TMA), the barriers on which its copies
// complete, and the products of a warpgroup (wgmma), which is four warps in a row.
//
// Both work on boxes: 64 rows of 128 bytes, at a multiple of 1024 bytes in shared memory. The 16
// bytes c of row r lie at c ^ (r % 8).
#pragma once

#include "common/launch.h"
#include "support/cuda/hardware.h"

#include <cuda.h>
#include <dlfcn.h>

namespace ssmc::cuda {

using TensorMap = CUtensorMap;

/// Describes a tensor of 16-bit elements whose first axis is contiguous. `strides` are the others',
/// in bytes. They and `data` are multiples of 16.
inline Status encode(TensorMap &map, const void *data, const uint64_t (&extents)[5],
                     const uint64_t (&strides)[4]) {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): C++ makes it once, on first use
  static const auto function = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  // The driver needs a context, which a new thread lacks until it has selected its device.
  int device = 0;
  const uint32_t box[5] = {64, 64, 1, 1, 1}, steps[5] = {1, 1, 1, 1, 1};
  const bool done =
      function && cudaGetDevice(&device) == cudaSuccess && cudaSetDevice(device) == cudaSuccess &&
      function(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, const_cast<void *>(data), extents, strides,
               box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == 0;
  return done ? nullptr : "NVIDIA's driver cannot describe a tensor to the copy engine";
}

/// The shuffle tells the compiler that a warp agrees on it, without which it serialises wgmma.
SSMC_INLINE int warpgroup_index() { return __shfl_sync(0xffffffffU, thread_index() / 128, 0); }

/// Lets the copy engine and wgmma see what this thread has stored in shared memory.
SSMC_INLINE void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A phase of the barrier ends when one thread has arrived and the copies before that have landed.
SSMC_INLINE void init_barrier(uint64_t *barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Starts to copy the box with this corner, with zeros outside the tensor. `map` is part of the
/// kernel's parameters.
SSMC_INLINE void copy_box(void *box, const TensorMap &map, const int (&at)[5], uint64_t *barrier) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%1], 8192;\n"
               "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%2, {%3, %4, %5, %6, %7}], [%1];" ::"r"(shared_address(box)),
               "r"(shared_address(barrier)), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]),
               "r"(at[3]), "r"(at[4])
               : "memory");
}

SSMC_INLINE void arrive(uint64_t *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

/// Waits for the end of a phase, counted from zero.
SSMC_INLINE void wait_barrier(uint64_t *barrier, unsigned phase) {
  asm volatile("{\n.reg .pred ended;\nagain:\n"
               "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
               "@!ended bra again;\n}" ::"r"(shared_address(barrier)),
               "r"(phase % 2)
               : "memory");
}

/// Comes before the first product, and after any other use of the registers that products take.
SSMC_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SSMC_INLINE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `Pending` committed groups of products are unfinished.
template <int Pending>
SSMC_INLINE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of these sums across `begin_products` or `wait_products`.
template <int Tiles>
SSMC_INLINE void pin(float (&sums)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i)
    asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

#define SSMC_TILE(c, i) "+f"((c)[i][0]), "+f"((c)[i][1]), "+f"((c)[i][2]), "+f"((c)[i][3])
#define SSMC_TILES(c, i)                                                                           \
  SSMC_TILE(c, i), SSMC_TILE(c, (i) + 1), SSMC_TILE(c, (i) + 2), SSMC_TILE(c, (i) + 3),            \
      SSMC_TILE(c, (i) + 4), SSMC_TILE(c, (i) + 5), SSMC_TILE(c, (i) + 6), SSMC_TILE(c, (i) + 7)
#define SSMC_FIRST_32                                                                              \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "     \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SSMC_NEXT_32                                                                               \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, "     \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SSMC_LAST_64                                                                               \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "               \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "               \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "   \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SSMC_WGMMA(shape, operands, ...)                                                           \
  if constexpr (IsBFloat)                                                                          \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 " operands : __VA_ARGS__);  \
  else                                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " operands : __VA_ARGS__)

// NOLINTBEGIN(bugprone-branch-clone): the check does not read assembly

/// Starts c += a b, for 64 x 16 of a and 16 x 128 of b, which are given by descriptors. Each warp
/// has 16 rows of c, in the layout of `mma`. The rows of an operand's boxes run along the sum,
/// unless it is `Across`.
template <bool IsBFloat, bool AcrossA, bool AcrossB>
SSMC_INLINE void wgmma(float (&c)[16][4], uint64_t a, uint64_t b) {
  SSMC_WGMMA("m64n128k16", "{" SSMC_FIRST_32 ", " SSMC_NEXT_32 "}, %64, %65, 1, 1, 1, %66, %67;",
             SSMC_TILES(c, 0), SSMC_TILES(c, 8) : "l"(a), "l"(b), "n"(int(AcrossA)),
             "n"(int(AcrossB)));
}

/// The same for 256 columns.
template <bool IsBFloat, bool AcrossA, bool AcrossB>
SSMC_INLINE void wgmma(float (&c)[32][4], uint64_t a, uint64_t b) {
  SSMC_WGMMA("m64n256k16",
             "{" SSMC_FIRST_32 ", " SSMC_NEXT_32 ", " SSMC_LAST_64
             "}, %128, %129, 1, 1, 1, %130, %131;",
             SSMC_TILES(c, 0), SSMC_TILES(c, 8), SSMC_TILES(c, 16), SSMC_TILES(c, 24) : "l"(a),
             "l"(b), "n"(int(AcrossA)), "n"(int(AcrossB)));
}

/// The same for 64 columns, with each warp's rows of a in registers as for `mma`.
template <bool IsBFloat, bool AcrossB>
SSMC_INLINE void wgmma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  SSMC_WGMMA("m64n64k16", "{" SSMC_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;",
             SSMC_TILES(c, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b),
             "n"(int(AcrossB)));
}

// NOLINTEND(bugprone-branch-clone)

#undef SSMC_TILE
#undef SSMC_TILES
#undef SSMC_FIRST_32
#undef SSMC_NEXT_32
#undef SSMC_LAST_64
#undef SSMC_WGMMA

} // namespace ssmc::cuda
