// What generated code runs on. It includes none of MLIR's headers, so the driver can use it.
#pragma once

#include <cstdint>

namespace ssmc {

struct Target {
  enum Kind : uint8_t { Cpu, Cuda };

  Target(Kind kind = Cpu, unsigned sm = 80) : kind(kind), sm(sm) {}
  bool operator==(Kind other) const { return kind == other; }

  /// Before sm_80, no kernel may use `mma`, `cp.async` or over 64 KB of shared memory.
  bool needsPlainKernels() const { return kind == Cuda && sm < 80; }

  Kind kind;
  unsigned sm; ///< The architecture of a GPU, such as 90 for sm_90a.
};

} // namespace ssmc
