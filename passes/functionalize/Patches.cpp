#include "passes/functionalize/Patches.h"

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// Below this, a copy costs less than the launches that make a patch.
constexpr int64_t fewestBytes = 64 << 10;

/// Whether the result has its first operand's bytes, and the axes that both have are the same.
bool keepsBytes(Operation *op) {
  return isa_and_present<DetachOp, GraftOp, CopyOp, AsRealOp, AsComplexOp>(op);
}

Term asType(Term values, Type element) {
  return values.element() == element ? values : asReal(values);
}

} // namespace

LogicalResult Patches::addResults(func::FuncOp function, BlockArgument argument,
                                  Value value) const {
  if (bytesOf(argument) < fewestBytes)
    return failure();
  SmallVector<Edit> chain;
  while (value != argument) {
    if (auto edit = edits.find(value); edit != edits.end()) {
      chain.push_back(edit->second);
      value = edit->second.base;
    } else if (keepsBytes(value.getDefiningOp())) {
      value = value.getDefiningOp()->getOperand(0);
    } else {
      return failure();
    }
  }
  if (chain.empty())
    return failure();

  int64_t axis = chain[0].axis, size = shapeOf(argument)[axis];
  Port port = argumentPort(function, argument.getArgNumber());
  SmallVector<Term> allPositions, allValues;
  for (const Edit &edit : llvm::reverse(chain)) {
    if (edit.axis != axis || (port.complex && axis == rankOf(argument) - 1))
      return failure();
    allPositions.push_back(edit.positions);
    allValues.push_back(asType(edit.values, elementOf(argument)));
  }
  Term positions = concat(allPositions, 0);
  if (2 * positions.size(0) > size)
    return failure();
  // Every slice that names a position gets the last one's values, so the caller's order is free.
  Term last = gather(lastNaming(positions, 0, size), positions, 0);
  Term values = gather(concat(allValues, axis), last, axis);

  Port patch{Role::Patch, port.name}, places{Role::Positions, port.name};
  patch.complex = port.complex;
  patch.shape = Shape(values.shape());
  patch.strides = denseStrides(patch.shape);
  places.shape = Shape(positions.shape());
  places.strides = {1};
  addResult(function, values, patch);
  addResult(function, positions, places);
  return success();
}

} // namespace mlir::ssm
