#pragma once

#include "ssmc/device.h"

#include <cstring>
#include <memory>

namespace ssmc::runtime {

/// Aligned host memory that starts as zeros.
class Buffer {
public:
  explicit Buffer(size_t bytes) : memory(nullptr, hostDevice.release), bytes(bytes) {
    void *start = nullptr;
    if (hostDevice.allocate(bytes, &start))
      throw std::bad_alloc();
    memory.reset(static_cast<char *>(start));
    std::memset(start, 0,
                bytes); // This also maps its pages, which a first block must not wait for.
  }

  char *data() const { return memory.get(); }
  size_t size() const { return bytes; }

private:
  std::unique_ptr<char, void (*)(void *)> memory;
  size_t bytes;
};

} // namespace ssmc::runtime
