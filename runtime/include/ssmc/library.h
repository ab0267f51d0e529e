// What the host code of a generated library calls. Not a stable interface.
#pragma once

#include "ssmc/device.h"
#include "ssmc/entry.h"

namespace ssmc::runtime {

/// A generated struct: one pointer for each tensor.
struct Members {
  const Device &device;
  std::span<const ssmc_tensor> tensors;
};

/// Fills `weights` with new memory that holds the tensors of a safetensors file. A failure leaves
/// it unchanged.
ssmc_status loadWeights(const Members &members, const char *path, void *weights);

ssmc_status saveWeights(const Members &members, const char *path, const void *weights);

void freeWeights(const Members &members, void *weights);

/// A forward or backward: runs its launches, copies inputs to the tape, and reports the status.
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
  /// The results that are zero, and that no launch writes.
  std::span<const int> cleared = {};
  /// The arguments that no launch reads or writes, and that may be null.
  std::span<const int> optional = {};

  /// Takes a pointer for each argument of `entry`, and may replace them. It returns a failed check,
  /// except on a GPU if the caller gave memory for the status. It neither allocates nor locks.
  ssmc_status operator()(const void **tensors, const ssmc_call *call) const;
};

/// The tensors that a graph changes from one call to the next.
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
