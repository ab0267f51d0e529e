// What generated code runs on. It includes none of MLIR's headers, so the driver can use it.
#pragma once

#include <cstdint>

namespace ssmc {

struct Target {
  enum Kind : uint8_t { Cpu, Cuda };

  Target(Kind kind = Cpu, unsigned sm = 80, bool isHopper = false)
      : kind(kind), sm(sm), isHopper(isHopper) {}
  bool operator==(Kind other) const { return kind == other; }

  /// Before sm_80, no kernel may use `mma`, `cp.async` or over 64 KB of shared memory.
  bool needsPlainKernels() const { return kind == Cuda && sm < 80; }

  /// The same, without the kernels that only sm_90a runs.
  Target portable() const { return {kind, sm}; }

  Kind kind;
  unsigned sm;   ///< The architecture of a GPU, such as 90 for sm_90a.
  bool isHopper; ///< Whether it is sm_90a, which alone has `wgmma`.
};

} // namespace ssmc
