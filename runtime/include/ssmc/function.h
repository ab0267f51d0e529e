// A forward or a backward of a generated library: its launches, and what surrounds them.
// Not a stable interface.
#pragma once

#include "ssmc/device.h"
#include "ssmc/entry.h"

namespace ssmc::runtime {

/// Its numbers are places among the arguments of `entry`, or -1 for none.
struct Function {
  /// An input that backward reads and a commit may change. Forward copies it to the tape.
  struct Taped {
    int input;
    size_t offset;
  };

  const Device &device;
  const Entry &entry;
  bool isForward;
  std::span<const Taped> taped;
  int status;
  /// Where in the scratch the status goes if the caller gives it no memory.
  size_t statusOffset;
  ssmc_status (*word)(int64_t status);

  /// Takes a pointer for each argument of `entry`, and may change them. Gives a failed check if the
  /// status is in host memory, or if the caller has no other way to see it. Neither allocates nor
  /// locks.
  ssmc_status operator()(const void **tensors, const ssmc_call *call) const;
};

} // namespace ssmc::runtime
