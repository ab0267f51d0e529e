// A cut of a launch names the coordinates that count its sequences and its steps of time. Given a
// cut, the launch can be run on a few steps at a time.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// How many elements an address moves from one sequence to the next, and from one step to the next.
struct Pitch {
  Extent batch, time;
  bool operator==(const Pitch &) const = default;
};

/// One access of a launch to a buffer.
struct BufferUse {
  Value buffer;
  bool written;
  Extent offset;
  /// The size and stride of each coordinate's leading digit, and then of any other index. It is
  /// empty if the address is not a linear function of those.
  SmallVector<std::pair<Extent, Extent>> axes;
  /// For each coordinate, how many of its values have the same leading digit.
  std::array<Extent, 3> below{1, 1, 1};
  /// The bytes of the buffer that one step of a loop can reach.
  Extent stepBytes = bytesOf(buffer);

  /// Null unless the sequence and the step can be told from the address alone. If two launches use
  /// a buffer with the same pitch, a step of one can thus depend only on that step of the other.
  std::optional<Pitch> pitch(Cut cut, TileShape sequences) const;
};

SmallVector<BufferUse> usesOf(Launch launch);

/// The cuts that fit the extents of a launch, along which its kernel has no dependences.
SmallVector<Cut> cutsOf(Launch launch, TileShape sequences);

} // namespace mlir::ssm
