#include "passes/functionalize/Patches.h"

#include "dialect/Ops.h"
#include "dialect/ops/index/Repeats.h"

namespace mlir::ssm {
namespace {

/// Whether the op leaves its first operand's bytes, and the numbering of its axes, unchanged.
bool keepsBytes(Operation *op) {
  return isa_and_present<DetachOp, GraftOp, CopyOp, AsRealOp, AsComplexOp>(op);
}

Term asType(Term values, Type element) {
  return values.element() == element ? values : asReal(values);
}

} // namespace

std::optional<Patches::Edit> Patches::slicesOf(BlockArgument argument, Value value,
                                               bool complex) const {
  SmallVector<Edit> chain;
  while (value != argument) {
    if (auto edit = edits.find(value); edit != edits.end()) {
      chain.push_back(edit->second);
      value = edit->second.base;
    } else if (keepsBytes(value.getDefiningOp())) {
      value = value.getDefiningOp()->getOperand(0);
    } else {
      return std::nullopt;
    }
  }
  if (chain.empty())
    return std::nullopt;

  int64_t axis = chain[0].axis;
  SmallVector<Term> allPositions, allValues;
  for (const Edit &edit : llvm::reverse(chain)) {
    if (edit.axis != axis || (complex && axis == rankOf(argument) - 1))
      return std::nullopt;
    allPositions.push_back(edit.positions);
    allValues.push_back(asType(edit.values, elementOf(argument)));
  }
  Term positions = concat(allPositions, 0);
  if (2 * positions.size(0) > shapeOf(argument)[axis])
    return std::nullopt;
  return Edit{chain.back().base, positions, concat(allValues, axis), axis};
}

LogicalResult Patches::addResults(func::FuncOp function, BlockArgument argument, Value value,
                                  const WriteLog &log) const {
  if (bytesOf(argument) < fewestPatchedBytes)
    return failure();
  Port port = argumentPort(function, argument.getArgNumber());
  std::optional<Edit> edit = slicesOf(argument, value, port.complex);
  int64_t size = edit ? shapeOf(argument)[edit->axis] : 0;
  // Slices are simpler to commit, so use the log's rows only if they are much smaller than the
  // slices.
  int64_t bytes = bytesOf(edit ? Value(edit->values) : Value(argument));
  if (auto rows = log.written(argument, bytes < fewestPatchedBytes ? 0 : bytes / 2)) {
    edit = Edit{{}, rows->positions, rows->values, 0};
    size = countOf(argument) / countOf(rows->values.shape().drop_front());
  }
  if (!edit)
    return failure();
  // Repeated positions all get the values of the last write, so the caller may apply them in any
  // order.
  Term values = gather(edit->values, lastRepeat(edit->positions, size), edit->axis);

  Port patch{Role::Patch, port.name}, places{Role::Positions, port.name};
  patch.complex = port.complex;
  patch.shape = Shape(values.shape());
  patch.strides = denseStrides(patch.shape);
  places.shape = Shape(edit->positions.shape());
  places.strides = {1};
  addResult(function, values, patch);
  addResult(function, edit->positions, places);
  return success();
}

} // namespace mlir::ssm
