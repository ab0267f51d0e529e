// Where a launch can be cut along batch and time, and which elements of a buffer a cut then
// reaches.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

struct Sequences {
  int64_t batch, length;
};

/// As ssmc::Cut.
struct Cut {
  int64_t batch, time, perStep;
};

/// How far an address moves with the sequence and with the step.
struct Pitch {
  int64_t batch, time;
  bool operator==(const Pitch &) const = default;
};

/// One way in which a launch goes through a buffer.
struct Use {
  Value buffer;
  bool written;
  int64_t offset;
  /// The size and stride of each coordinate, and then of any other index. Empty if the addresses
  /// follow no such rule.
  SmallVector<std::pair<int64_t, int64_t>> axes;

  /// Null unless an address tells which sequence and step it belongs to. Launches whose uses of a
  /// buffer have one pitch therefore meet only within a step.
  std::optional<Pitch> pitch(Cut cut, Sequences sequences) const;
};

SmallVector<Use> usesOf(KernelOp kernel);

/// The cuts that fit the extents of a launch, and whose pieces its template computes independently.
SmallVector<Cut> cutsOf(KernelOp kernel, Sequences sequences);

} // namespace mlir::ssm
