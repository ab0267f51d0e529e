// What both examples need around a generated library.
#pragma once

#include <ssmc/runtime.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

[[noreturn]] inline void fail(const char *message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

inline void require(ssmc_status status) {
  if (status.code != SSMC_OK)
    fail(status.message);
}

/// For a tape or for scratch.
inline auto alignedMemory(size_t bytes) {
  void *memory = std::aligned_alloc(SSMC_ALIGNMENT, (bytes / SSMC_ALIGNMENT + 1) * SSMC_ALIGNMENT);
  if (!memory)
    fail("out of memory");
  return std::unique_ptr<void, void (*)(void *)>(memory, std::free);
}
