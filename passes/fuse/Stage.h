// Operations on a stage while it still has one axis for each axis of its group's space.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// The axes that make up each of a template's three coordinates, the most significant first.
using Coordinates = std::array<Shape, 3>;

/// A stage that does and yields nothing, at the builder's insertion point.
StageOp createStage(OpBuilder &builder, Location location, StringRef role, ArrayRef<int64_t> sizes);

/// Adds a value that the stage takes from its template.
Value takeValue(StageOp stage, Type element);
void giveValue(StageOp stage, Value value);

Value appendLoad(StageOp stage, Location location, Value buffer, const Strided &position);
void appendStore(StageOp stage, Location location, Value value, Value buffer,
                 const Strided &position);

/// The strides of every access of `stages`.
SmallVector<Shape> stridesOf(ArrayRef<StageOp> stages);

/// The axes of `order` that are longer than one and, if `among` is given, in it.
Shape movingAxes(ArrayRef<int64_t> sizes, ArrayRef<int64_t> order,
                 std::optional<ArrayRef<int64_t>> among = std::nullopt);
int64_t extentOf(ArrayRef<int64_t> sizes, ArrayRef<int64_t> axes);
Shape extentsOf(ArrayRef<int64_t> sizes, const Coordinates &coordinates);

/// Removes from `axes`, and returns, the longest suffix that every access sees as a single axis.
Shape takeCollapsible(Shape &axes, ArrayRef<int64_t> sizes, ArrayRef<Shape> accesses);

/// Gives the stage its coordinates, joining the axes that can be joined and dropping the others.
void settle(StageOp stage, const Coordinates &coordinates, int64_t inner = 2);

/// Settles a stage whose last axis is the run, and whose others count rows in the second
/// coordinate.
StageOp inRows(StageOp stage);

} // namespace mlir::ssm
