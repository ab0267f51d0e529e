// A forward or backward of a generated library: runs its launches, copies inputs to the tape, and
// reports the status. Not a stable interface.
#pragma once

#include "ssmc/device.h"
#include "ssmc/entry.h"

namespace ssmc::runtime {

/// `input` and `status` are indices into the arguments of `entry`, or -1 for none.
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
  ssmc_status (*describeStatus)(int64_t status);

  /// Takes a pointer for each argument of `entry`, and may replace them. It returns a failed check,
  /// except on a GPU if the caller gave memory for the status. It neither allocates nor locks.
  ssmc_status operator()(const void **tensors, const ssmc_call *call) const;
};

} // namespace ssmc::runtime
