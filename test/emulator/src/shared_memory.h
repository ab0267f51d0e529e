// A block's shared memory, which checks every access for bounds, races and bank conflicts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace ssmc::emulator {

constexpr int warp_size = 32;

class SharedMemory {
public:
  /// The address of `data()` on the device. It is aligned no further than CUDA promises.
  static constexpr uint32_t first_address = 128;

  void start_block(size_t bytes);
  unsigned char *data() { return arena.data() + margin + first_address; }

  /// Whether an address is meant for shared memory, even if it is out of bounds.
  bool claims(const void *p) const;

  /// Faults on an access that is out of bounds, or that no barrier orders against another thread's.
  /// `site` tells one instruction from another.
  void access(int thread, const void *p, size_t bytes, bool writes, const void *site);

  /// Reads 16 bytes as wgmma does. It faults unless their writer has published them.
  void read_by_engine(int thread, const void *p);
  void publish(int thread) { ++publications[thread]; }
  void mark_published(const void *p, size_t bytes);

  void pass_block_barrier() { block_barrier = ++clock; }
  void pass_warp_barrier(int warp) { warp_barriers[warp] = ++clock; }

  /// Whether the running warp's accesses since the last call had a bank conflict.
  bool take_bank_conflict();

private:
  static constexpr size_t margin = 1 << 20, capacity = 256 << 10;

  /// The threads that have used a word: one, several of `thread`'s warp, or several warps.
  struct Use {
    uint64_t time = 0;
    int thread = 0;
    bool lanes = false, warps = false;
  };
  struct Word {
    Use written, read;
    uint64_t published_at = 0; ///< Its writer's count of publications from which wgmma sees it.
  };
  struct Span {
    size_t offset, bytes;
  };

  bool races(const Use &use, int thread) const;

  alignas(1024) std::array<unsigned char, 2 * margin + capacity> arena;
  size_t size = 0;
  std::vector<Word> words;
  uint64_t clock = 0, block_barrier = 0;
  std::array<uint64_t, 32> warp_barriers{};
  std::array<uint64_t, 1024> publications{};
  std::map<const void *, std::array<std::vector<Span>, warp_size>> trace;
};

} // namespace ssmc::emulator
