// The instructions behind support/cuda/hardware.h, with the fragment layouts of the PTX ISA.
#include "block.h"
#include "report.h"
#include "support/cpu/numbers.h"

#include <cstring>
#include <emulator.h>

namespace ssmc::emulator {
namespace {

using Lanes = std::array<void *, warp_size>;

template <class Operands>
Operands &operands_of(const Lanes &lanes, int lane) {
  return *static_cast<Operands *>(lanes[lane]);
}

struct Shuffle {
  uint64_t given, taken;
  int mask;
};

void run_shuffle(const Lanes &lanes) {
  for (int lane = 0; lane < warp_size; ++lane) {
    auto &mine = operands_of<Shuffle>(lanes, lane);
    mine.taken = operands_of<Shuffle>(lanes, lane ^ mine.mask).given;
  }
}

struct MatrixLoad {
  uint32_t *x;
  const uint16_t *row;
};

// Lane l gets elements 2 (l % 4) and the next of row l / 4, or of that column when transposed.
template <bool Transposed>
void run_matrix_load(const Lanes &lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) -> uint32_t {
      if (Transposed)
        std::swap(row, column);
      return operands_of<MatrixLoad>(lanes, 8 * matrix + row).row[column];
    };
    for (int lane = 0; lane < warp_size; ++lane)
      operands_of<MatrixLoad>(lanes, lane).x[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
  }
}

struct Product {
  float *c;
  const uint32_t *a;
  uint32_t b[2];
};

// With g = lane / 4 and t = 2 (lane % 4), a register holds two neighbours, the first at
//   a[0..3]: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8)     b[0..1]: (t, g), (t + 8, g)
// and c[0..3] are (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1).
template <bool IsBFloat>
void run_product(const Lanes &lanes) {
  const auto value = [](uint32_t pair, int half) {
    const auto bits = uint16_t(pair >> (16 * half));
    return IsBFloat ? cpu::bfloat_to_float(bits) : cpu::half_to_float(bits);
  };
  float a[16][16], b[16][8], sums[16][8] = {};
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto &mine = operands_of<Product>(lanes, lane);
    const int g = lane / 4, t = lane % 4 * 2;
    for (int half = 0; half < 2; ++half) {
      for (int r = 0; r < 4; ++r)
        a[g + r % 2 * 8][t + r / 2 * 8 + half] = value(mine.a[r], half);
      for (int r = 0; r < 2; ++r)
        b[t + r * 8 + half][g] = value(mine.b[r], half);
    }
  }
  for (int k = 0; k < 16; ++k)
    for (int m = 0; m < 16; ++m)
      for (int n = 0; n < 8; ++n)
        sums[m][n] += a[m][k] * b[k][n];
  for (int lane = 0; lane < warp_size; ++lane)
    for (int r = 0; r < 4; ++r)
      operands_of<Product>(lanes, lane).c[r] += sums[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2];
}

void run_warp_barrier(const Lanes &) {
  block_memory().pass_warp_barrier(thread_index() / warp_size);
}

} // namespace

void *shared_memory() { return block_memory().data(); }

void sync_warp() { converge(run_warp_barrier, nullptr); }

uint64_t shuffle_xor(uint64_t x, int mask) {
  if (mask < 0 || mask >= warp_size)
    fault("a shuffle's mask names a lane outside the warp");
  Shuffle operands{x, 0, mask};
  converge(run_shuffle, &operands);
  return operands.taken;
}

void check_access(const void *p, size_t bytes, size_t alignment, bool writes) {
  if (!is_aligned(p, alignment))
    fault("misaligned vector access");
  if (block_memory().claims(p))
    block_memory().access(thread_index(), p, bytes, writes, __builtin_return_address(0));
}

// The destination is poison from now until the wait, since the copy may land at any time between.
void copy_async(void *shared, const void *global, int bytes) {
  if (device().capability < 80)
    fault("cp.async needs sm_80");
  if (!is_aligned(shared, 16) || !is_aligned(global, 16))
    fault("misaligned cp.async");
  if (bytes < 0 || bytes > 16)
    fault("cp.async reads from 0 to 16 bytes");
  block_memory().access(thread_index(), shared, 16, true, __builtin_return_address(0));
  Copy copy{shared, {}, thread_copies().committed};
  std::memcpy(copy.bytes.data(), global, bytes);
  thread_copies().pending.push_back(copy);
  std::memset(shared, poison, 16);
}

void commit_copies() { ++thread_copies().committed; }

void wait_copies(int pending) {
  Copies &copies = thread_copies();
  auto copy = copies.pending.begin();
  for (; copy != copies.pending.end() && copy->group < copies.committed - pending; ++copy) {
    block_memory().access(thread_index(), copy->shared, 16, true, nullptr);
    std::memcpy(copy->shared, copy->bytes.data(), 16);
  }
  copies.pending.erase(copies.pending.begin(), copy);
}

void load_matrices(uint32_t *x, const void *row, bool transposed) {
  if (!is_aligned(row, 16))
    fault("misaligned ldmatrix");
  block_memory().access(thread_index(), row, 16, false, __builtin_return_address(0));
  MatrixLoad operands{x, static_cast<const uint16_t *>(row)};
  converge(transposed ? run_matrix_load<true> : run_matrix_load<false>, &operands);
}

void mma(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, bool is_bfloat) {
  if (device().capability < 80)
    fault("mma.m16n8k16 needs sm_80");
  Product operands{c, a, {b0, b1}};
  converge(is_bfloat ? run_product<true> : run_product<false>, &operands);
}

} // namespace ssmc::emulator
