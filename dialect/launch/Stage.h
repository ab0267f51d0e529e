// Builds stages. A new stage has one axis for each axis of its group's space. `assignCoordinates`
// finishes it, by sharing those axes out among the template's three coordinates.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Elements of a buffer, as a function of some index space.
struct Memory {
  Value buffer;
  Strided position;
};

/// The memory that a load or a store goes through.
inline Memory accessedBy(Access access) {
  return {access->getOperands().back(), {access.getOffset(), Strides(access.getStrides())}};
}

/// The size of a planned function's scratch arena for AllocOp, or of its tape for TapeOp.
template <class Op>
Extent bytesReached(func::FuncOp function) {
  Extent end = 0;
  for (Op buffer : function.getOps<Op>())
    end = larger(end, *buffer.getAt() + bytesOf(buffer));
  return end;
}

/// The axes that make up each of a template's three coordinates, the most significant first.
using Coordinates = std::array<Axes, 3>;

/// An empty stage that belongs to no launch yet.
StageOp createStage(Location location, StringRef role, ArrayRef<Extent> sizes);

Value addStageInput(StageOp stage, Type element);
void addStageOutput(StageOp stage, Value value);

Value appendLoad(StageOp stage, Location location, const Memory &from);
void appendStore(StageOp stage, Location location, Value value, const Memory &to);

/// The strides of every access of `stages`.
SmallVector<Strides> stridesOf(ArrayRef<StageOp> stages);

inline Extent extentOf(ArrayRef<Extent> sizes, ArrayRef<int64_t> axes) {
  return countOf(picked(sizes, axes));
}
Extents extentsOf(ArrayRef<Extent> sizes, const Coordinates &coordinates);

/// The axis with the smallest nonzero stride among those long enough to fill a vector, or -1.
int64_t fastestAxis(ArrayRef<Extent> sizes, ArrayRef<Extent> strides);
/// How many elements an access with these strides touches.
Extent countTouched(ArrayRef<Extent> sizes, ArrayRef<Extent> strides);

/// Removes and returns the longest suffix of `axes` that every access can treat as a single axis.
Axes popCollapsible(Axes &axes, ArrayRef<Extent> sizes, ArrayRef<Strides> accesses);

/// Merges the axes of each coordinate where it can, and drops those of size one. Returns `stage`.
StageOp assignCoordinates(StageOp stage, const Coordinates &coordinates, int64_t inner = 2);
/// The last axis becomes coordinate 2, and all the others coordinate 1.
StageOp assignRowCoordinates(StageOp stage);

} // namespace mlir::ssm
