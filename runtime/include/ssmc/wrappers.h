// What the C++ headers of all generated libraries share.
#ifndef SSMC_WRAPPERS_H
#define SSMC_WRAPPERS_H

#include <ssmc/runtime.h>

#include <array>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>

namespace ssmc {

/// A failed status.
class Error : public std::runtime_error {
public:
  Error(ssmc_code code, const std::string &message) : runtime_error(message), code(code) {}

  ssmc_code code;
};

inline void check(ssmc_status status) {
  if (status.code != SSMC_OK)
    throw Error(status.code, status.message);
}

namespace detail {

inline void checkSize(const char *name, size_t given, size_t needed, bool mayBeMore = false) {
  if (given < needed || (given > needed && !mayBeMore))
    throw Error(SSMC_INVALID_ARGUMENT, std::string("'") + name + "' has " + std::to_string(given) +
                                           " elements, but needs " + std::to_string(needed));
}

/// A tape or a scratch.
class Memory {
public:
  explicit Memory(size_t bytes) : blocks(std::make_unique<Block[]>(bytes / sizeof(Block) + 1)) {}
  void *data() const { return blocks.get(); }

private:
  struct alignas(SSMC_ALIGNMENT) Block {
    char bytes[SSMC_ALIGNMENT];
  };
  std::unique_ptr<Block[]> blocks;
};

} // namespace detail
} // namespace ssmc

#endif
