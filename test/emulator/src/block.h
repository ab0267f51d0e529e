// The running block, as its threads' primitives see it.
#pragma once

#include "shared_memory.h"

#include <deque>
#include <emulator.h>

namespace ssmc::emulator {

/// An instruction that a whole warp executes together, given each lane's operands.
using Collective = void (*)(const std::array<void *, warp_size> &lanes);

/// Returns once every lane of the warp has arrived with the same instruction, and it has run.
void converge(Collective instruction, void *operands);

struct Copy {
  void *shared;
  std::array<unsigned char, 16> bytes;
  int group;
};

/// A thread's unfinished asynchronous copies, oldest first.
struct Copies {
  std::vector<Copy> pending;
  int committed = 0;
};

/// A thread's unfinished products of its warpgroup, oldest first, with their groups.
struct Products {
  std::deque<std::pair<WarpgroupProduct, int>> pending;
  int committed = 0;
  bool has_begun = false;
};

struct BoxCopy {
  uint32_t address;
  std::vector<uint16_t> elements;
};

/// An mbarrier, with the copies that have not landed.
struct Barrier {
  unsigned phase = 0;
  std::vector<BoxCopy> copies;
};

Copies &thread_copies();
Products &thread_products();
std::map<const uint64_t *, Barrier> &block_barriers();
SharedMemory &block_memory();

} // namespace ssmc::emulator
