#include "passes/functionalize/Patches.h"

#include "dialect/Ops.h"

namespace mlir::ssm {

std::optional<Patches::Edit> Patches::slicesOf(BlockArgument argument, Value value,
                                               bool complex) const {
  SmallVector<Edit> chain;
  while (value != argument) {
    Operation *op = value.getDefiningOp();
    if (auto edit = edits.find(value); edit != edits.end()) {
      chain.push_back(edit->second);
      value = edit->second.base;
    } else if (isa_and_present<DetachOp, GraftOp, CopyOp, AsRealOp, AsComplexOp>(op)) {
      value = op->getOperand(0); // It has the same bytes, and the same numbering of its axes.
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
    allValues.push_back(isComplex(edit.values) ? asReal(edit.values) : edit.values);
  }
  Term positions = concat(allPositions, 0);
  if (!canAssumeLess(2 * positions.size(0) - 1, shapeOf(argument)[axis]))
    return std::nullopt;
  return Edit{chain.back().base, positions, concat(allValues, axis), axis};
}

LogicalResult Patches::addResults(func::FuncOp function, BlockArgument argument, Value value,
                                  const WriteLog &log) const {
  if (bytesOf(argument).hint() < fewestPatchedBytes)
    return failure();
  Port port = argumentPort(argument);
  std::optional<Edit> edit = slicesOf(argument, value, port.complex);
  Extent size = edit ? shapeOf(argument)[edit->axis] : Extent(0);
  // Slices are simpler to commit, so use the log's rows only if they are much smaller than the
  // slices.
  int64_t bytes = bytesOf(edit ? Value(edit->values) : Value(argument)).hint();
  if (auto rows = log.written(argument, bytes < fewestPatchedBytes ? 0 : bytes / 2)) {
    edit = Edit{{}, rows->positions, rows->values, 0};
    size = countOf(argument) / countOf(rows->values.shape().drop_front());
  }
  if (!edit)
    return failure();
  // Repeated positions all get the values of the last write, so the caller may apply them in any
  // order.
  Term values = gather(edit->values, lastRepeat(edit->positions, size), edit->axis);

  addResult(function, values, Port::dense(Role::Patch, port.name, values.shape(), port.complex));
  addResult(function, edit->positions,
            Port::dense(Role::Positions, port.name, edit->positions.shape()));
  return success();
}

} // namespace mlir::ssm
