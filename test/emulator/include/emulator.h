// What the stand-in headers call in the support library, and what tests may set there.
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
namespace ssmc::emulator {

struct Device {
  /// Few, so that small problems take the paths of large ones. SSMC_EMULATOR_SMS overrides it.
  int multiprocessors = 4;
  /// 75 lacks `mma.m16n8k16` and `cp.async`, and only 90 has `wgmma`. SSMC_EMULATOR_ARCH overrides
  /// it.
  int capability = 90;
  bool is_for_hopper = false; ///< Whether a kernel has been loaded that runs on sm_90a alone.
  /// The most shared memory that a block can count on, on this architecture or any later one.
  int shared_bytes() const { return (capability < 80 ? 64 : is_for_hopper ? 227 : 99) * 1024; }
  /// What cuBLASLt finds an algorithm for. Before sm_80, it has none for bfloat16.
  bool has_products = true, has_epilogues = true;
  /// Whether a bank conflict fails the launch. Setting SSMC_EMULATOR_BANKS turns it on.
  bool forbid_bank_conflicts = false;
};
Device &device();

struct Grid {
  const void *function;
  const char *mangled_name;
  size_t parameter_bytes;
  unsigned blocks, threads;
  size_t shared_bytes;
  const void *stream;
  void (*body)(const void *);
  const void *closure;
};

/// Runs a grid to its end. Returns null, or what it did that a GPU would not allow.
const char *run(const Grid &grid);
void allow_shared_bytes(const void *function, int bytes);

/// A stable sort by the lowest `bits` of unsigned keys.
void sort_pairs(void *keys, size_t key_bytes, void *values, size_t value_bytes, size_t count,
                int bits);

struct TensorMap {
  const unsigned char *data;
  uint64_t extents[5], strides[5];
};
const char *encode(TensorMap &map, const void *data, const uint64_t (&extents)[5],
                   const uint64_t (&strides)[4]);

struct WarpgroupProduct {
  struct Operand {
    uint64_t descriptor; ///< Zero for one in `registers`.
    bool is_across;
  };
  float *c;
  int columns;
  bool is_bfloat;
  Operand a, b;
  uint32_t registers[4];
};

// The rest is called by the threads of a running grid.

int thread_index();
int block_index();
void *shared_memory();
void sync_block(int line);
void sync_warp();
uint64_t shuffle_xor(uint64_t x, int mask);
void check_access(const void *p, size_t bytes, size_t alignment, bool writes);
void copy_async(void *shared, const void *global, int bytes);
void commit_copies();
void wait_copies(int pending);
void load_matrices(uint32_t *x, const void *row, bool transposed);
void mma(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, bool is_bfloat);

uint32_t shared_address(const void *p);
void publish_stores();
void init_barrier(uint64_t *barrier);
void copy_box(void *box, const TensorMap &map, const int (&at)[5], uint64_t *barrier);
void arrive(uint64_t *barrier);
void wait_barrier(uint64_t *barrier, unsigned phase);
void begin_products();
void start_product(const WarpgroupProduct &product);
void commit_products();
void wait_products(int pending);

} // namespace ssmc::emulator
#pragma GCC visibility pop
