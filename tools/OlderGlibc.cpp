// LLVM and the C++ library call arc4random, which is all that ssmc would need of glibc 2.36. With
// this definition, the wheel also installs on systems that have 2.35, such as Ubuntu 22.04.

#include <cstdint>
#include <cstdlib>
#include <unistd.h>

extern "C" uint32_t arc4random() noexcept {
  uint32_t bits = 0;
  if (getentropy(&bits, sizeof bits))
    std::abort(); // As glibc does, since the function cannot report a failure.
  return bits;
}
