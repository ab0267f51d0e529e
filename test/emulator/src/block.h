// The running block, as its threads' primitives see it.
#pragma once

#include "shared_memory.h"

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

Copies &thread_copies();
SharedMemory &block_memory();

} // namespace ssmc::emulator
