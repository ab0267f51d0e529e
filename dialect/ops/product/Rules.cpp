#include "dialect/Ops.h"

namespace mlir::ssm {

Shape ContractOp::labelSizes() {
  Shape sizes(shapeOf(*this));
  for (unsigned side : {0U, 1U})
    for (auto [label, size] : llvm::zip_equal(labelsOf(side), shapeOf(getOperand(side))))
      if (label >= rankOf(*this)) {
        sizes.resize(std::max<size_t>(sizes.size(), label + 1), 1);
        sizes[label] = size;
      }
  return sizes;
}

LogicalResult ContractOp::verify() {
  if (elementOf(getLhs()) != elementOf(getRhs()) ||
      elementOf(*this) != accumulatorType(elementOf(getLhs())))
    return emitOpError("needs operands of one element type, and a result of its accumulator type");
  for (unsigned side : {0U, 1U})
    if (int64_t(labelsOf(side).size()) != rankOf(getOperand(side)) ||
        llvm::any_of(labelsOf(side), [&](int64_t label) {
          return label < 0 || label >= rankOf(getLhs()) + rankOf(getRhs()) ||
                 llvm::count(labelsOf(side), label) > 1;
        }))
      return emitOpError("needs a distinct label for each dimension of an operand");
  Shape sizes = labelSizes();
  for (unsigned side : {0U, 1U})
    for (auto [label, size] : llvm::zip_equal(labelsOf(side), shapeOf(getOperand(side)))) {
      if (size != sizes[label])
        return emitOpError("has two sizes for label ") << label;
      if (label >= rankOf(*this) && !llvm::is_contained(labelsOf(1 - side), label))
        return emitOpError("sums a label that only one operand has: ") << label;
    }
  for (int64_t label : allAxes(rankOf(*this)))
    if (!llvm::is_contained(getLhsLabels(), label) && !llvm::is_contained(getRhsLabels(), label))
      return emitOpError("has a result dimension that no operand has: ") << label;
  return success();
}

Elements ContractOp::evaluate(Operands operands) {
  Shape space = labelSizes();
  auto position = [&](Value value, ArrayRef<int64_t> labels) {
    return rowMajor(value, followAxes(getContext(), space, labels));
  };
  Elements result(countOf(*this));
  bool complex = isComplex(*this);
  forEachElement<3>(space,
                    {position(*this, allAxes(rankOf(*this))), position(getLhs(), getLhsLabels()),
                     position(getRhs(), getRhsLabels())},
                    [&](int64_t at, int64_t i, int64_t j) {
                      Scalar a = operands[0][i], b = operands[1][j];
                      result[at] += complex ? a * b : a.real() * b.real();
                    });
  return result;
}

/// The same product, with the operand and the result changing places.
Value ContractOp::pullBack(unsigned operand, Term g) {
  ArrayRef<int64_t> own = labelsOf(operand);
  auto relabel = [&](ArrayRef<int64_t> labels) {
    return llvm::map_to_vector(labels, [&](int64_t label) -> int64_t {
      return llvm::is_contained(own, label) ? positionOf(own, label) : own.size() + label;
    });
  };
  Term other = conj(g.site(getOperand(1 - operand)));
  return contract(g.to(other.element()), relabel(allAxes(g.rank())), other,
                  relabel(labelsOf(1 - operand)), shapeOf(getOperand(operand)))
      .to(other.element());
}

Parts ContractOp::split(ArrayRef<Parts> x) {
  return multiply(x[0], x[1], [&](Term a, Term b) {
    return a.site.remake(*this, {a, b}, shapeOf(*this), a.element());
  });
}

FailureOr<Axes> ContractOp::operandTimeAxes(int64_t time) {
  return Axes{positionOf(getLhsLabels(), time), positionOf(getRhsLabels(), time)};
}

} // namespace mlir::ssm
