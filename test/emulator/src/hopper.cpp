// The instructions behind support/cuda/hopper.h. Work that they start is done as late as it may be,
// which is when a thread waits for it.
#include "block.h"
#include "report.h"
#include "support/cpu/numbers.h"

#include <cstring>

namespace ssmc::emulator {
namespace {

constexpr int box_side = 64, box_bytes = box_side * box_side * 2;

/// The byte that stands at `address` under the 128-byte swizzle.
unsigned char *swizzled(uint32_t address) {
  return block_memory().data() + (address ^ (address >> 7 & 7) << 4) - SharedMemory::first_address;
}

Barrier &barrier_at(const uint64_t *address) {
  const auto found = block_barriers().find(address);
  if (found == block_barriers().end())
    fault("an mbarrier is used before it is initialised");
  return found->second;
}

/// An element of an operand of wgmma, in the canonical layouts of the PTX ISA.
const unsigned char *element_of(WarpgroupProduct::Operand operand, int line, int term) {
  const auto field = [&](int bit) { return uint32_t(operand.descriptor >> bit & 0x3fff) << 4; };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  return swizzled(start + (operand.is_across ? line / 64 * leading + term / 8 * stride +
                                                   term % 8 * 128 + line % 64 * 2
                                             : line / 8 * stride + line % 8 * 128 + term * 2));
}

/// The lanes of a warp share the checks of these lines, 16 bytes at a time.
void check_reads(WarpgroupProduct::Operand operand, int first, int lines) {
  if (operand.descriptor >> 62 != 1)
    fault("the emulator's wgmma has only the 128-byte swizzle");
  for (int i = thread_index() % warp_size; i < 2 * lines; i += warp_size)
    block_memory().read_by_engine(
        thread_index(), operand.is_across ? element_of(operand, first + i / 16 * 8, i % 16)
                                          : element_of(operand, first + i / 2, i % 2 * 8));
}

int first_row() { return thread_index() / warp_size % 4 * 16; }

void run_product(const std::array<void *, warp_size> &lanes) {
  const auto of_lane = [&](int lane) { return static_cast<WarpgroupProduct *>(lanes[lane]); };
  const WarpgroupProduct &product = *of_lane(0);
  const auto value = [&](const void *p) {
    uint16_t bits = 0;
    std::memcpy(&bits, p, sizeof(bits));
    return product.is_bfloat ? cpu::bfloat_to_float(bits) : cpu::half_to_float(bits);
  };
  float sums[16][256] = {}, b[256];
  for (int k = 0; k < 16; ++k) {
    for (int n = 0; n < product.columns; ++n)
      b[n] = value(element_of(product.b, n, k));
    for (int m = 0; m < 16; ++m) {
      const uint32_t *pair = &of_lane(m % 8 * 4 + k % 8 / 2)->registers[m / 8 + k / 8 * 2];
      const float a = product.a.descriptor
                          ? value(element_of(product.a, first_row() + m, k))
                          : value(reinterpret_cast<const uint16_t *>(pair) + k % 2);
      for (int n = 0; n < product.columns; ++n)
        sums[m][n] += a * b[n];
    }
  }
  for (int m = 0; m < 16; ++m)
    for (int n = 0; n < product.columns; ++n)
      of_lane(m % 8 * 4 + n % 8 / 2)->c[n / 8 * 4 + m / 8 * 2 + n % 2] += sums[m][n];
}

} // namespace

uint32_t shared_address(const void *p) {
  return uint32_t(static_cast<const unsigned char *>(p) - block_memory().data()) +
         SharedMemory::first_address;
}

const char *encode(TensorMap &map, const void *data, const uint64_t (&extents)[5],
                   const uint64_t (&strides)[4]) {
  map.data = static_cast<const unsigned char *>(data);
  bool is_valid = device().capability == 90 && is_aligned(data, 16);
  for (int i = 0; i < 5; ++i) {
    map.extents[i] = extents[i];
    map.strides[i] = i == 0 ? 2 : strides[i - 1];
    is_valid &= extents[i] - 1 < 1ULL << 32 && map.strides[i] < 1ULL << 40 &&
                (i == 0 || map.strides[i] % 16 == 0);
  }
  const char *const rule = "a tensor map needs sm_90a, and an address and strides of 16 bytes";
  return is_valid ? nullptr : refuse(rule, rule);
}

void publish_stores() { block_memory().publish(thread_index()); }

void init_barrier(uint64_t *barrier) {
  block_memory().access(thread_index(), barrier, sizeof(*barrier), true, nullptr);
  block_barriers()[barrier] = {};
}

void copy_box(void *box, const TensorMap &map, const int (&at)[5], uint64_t *barrier) {
  if (shared_address(box) % 1024 != 0)
    fault("misaligned box");
  block_memory().access(thread_index(), box, box_bytes, true, nullptr);
  block_memory().mark_published(box, box_bytes);
  std::memset(box, poison, box_bytes);
  BoxCopy copy{shared_address(box), std::vector<uint16_t>(box_bytes / 2)};
  for (int i = 0; i < box_side * box_side; ++i) {
    const int index[5] = {at[0] + i % box_side, at[1] + i / box_side, at[2], at[3], at[4]};
    uint64_t offset = 0;
    bool is_inside = true;
    for (int axis = 0; axis < 5; ++axis) {
      is_inside &= uint64_t(index[axis]) < map.extents[axis];
      offset += index[axis] * map.strides[axis];
    }
    if (is_inside)
      std::memcpy(&copy.elements[i], map.data + offset, 2);
  }
  barrier_at(barrier).copies.push_back(copy);
}

void arrive(uint64_t *barrier) { ++barrier_at(barrier).phase; }

void wait_barrier(uint64_t *address, unsigned phase) {
  Barrier &barrier = barrier_at(address);
  block_memory().access(thread_index(), address, sizeof(*address), false, nullptr);
  // A warp cannot let another run here, so a block's barrier must follow the arrival.
  if (barrier.phase != phase + 1)
    fault("a wait on an mbarrier is not for the phase that closed last");
  for (const BoxCopy &copy : barrier.copies)
    for (int byte = 0; byte < box_bytes; byte += 16)
      std::memcpy(swizzled(copy.address + byte), &copy.elements[byte / 2], 16);
  barrier.copies.clear();
}

void begin_products() { thread_products().has_begun = true; }

void start_product(const WarpgroupProduct &product) {
  if (device().capability != 90 || !thread_products().has_begun)
    fault("wgmma needs sm_90a, and a fence before it");
  thread_products().pending.emplace_back(product, thread_products().committed);
}

void commit_products() { ++thread_products().committed; }

void wait_products(int pending) {
  Products &products = thread_products();
  while (!products.pending.empty() &&
         products.pending.front().second < products.committed - pending) {
    WarpgroupProduct &product = products.pending.front().first;
    if (product.a.descriptor)
      check_reads(product.a, first_row(), 16);
    check_reads(product.b, 0, product.columns);
    converge(run_product, &product);
    products.pending.pop_front();
  }
  products.has_begun = !products.pending.empty();
}

} // namespace ssmc::emulator
