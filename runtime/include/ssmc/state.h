// The tensors that a graph changes from one call to the next. Not a stable interface.
#pragma once

#include "ssmc/device.h"
#include "ssmc/entry.h"

namespace ssmc::runtime {

/// Every `int` here is an index into the arguments of `forward`, or -1 for none.
struct State {
  struct Write {
    int target, value, positions;
  };

  const Device &device;
  const Entry &forward;
  std::span<const int> members; ///< One for each member of the C arguments struct.
  std::span<const Write> writes;
  int status;
  ssmc_status (*describeStatus)(int64_t status);

  /// Gives zeroed memory to the members that a write or the status names.
  ssmc_status create(void *arguments) const;
  void destroy(void *arguments) const;

  // These take a pointer for each argument of `forward`.

  /// Copies each new value over its target. It neither allocates nor locks.
  ssmc_status commit(const void *const *tensors, const ssmc_call *call) const;
  ssmc_status save(const char *path, const void *const *tensors) const;
  ssmc_status load(const char *path, const void *const *tensors) const;
};

} // namespace ssmc::runtime
