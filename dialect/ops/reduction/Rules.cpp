#include "dialect/Ops.h"
#include "dialect/core/Interpreter.h"

namespace mlir::ssm {
namespace {

Inferred reducedType(Value source, ArrayRef<int64_t> axes) {
  if (axes.empty() || axes.front() < 0 || axes.back() >= rankOf(source) ||
      llvm::adjacent_find(axes, std::greater_equal()) != axes.end())
    return {"needs axes of its source, in ascending order"};
  return {without(shapeOf(source), axes), elementOf(source)};
}

Elements fold(Reduction op, const Scalar *next, Scalar start) {
  ArrayRef<Extent> source = shapeOf(op->getOperand(0));
  Axes kept = without(allAxes(source.size()), op.getAxes());
  Elements totals(countOf(op->getResult(0)), start);
  forEachElement<1>(source, {rowMajor(op->getResult(0), followAxes(op.getContext(), source, kept))},
                    [&](int64_t at) { totals[at] = combined(op.combine(), totals[at], *next++); });
  return totals;
}

/// Ties share the cotangent evenly. As in eager, a row with a NaN gets a gradient of NaN.
Value pullBackExtreme(Reduction op, Term g) {
  Term x = g.site(op->getOperand(0)), best = g.site(op->getResult(0));
  auto spread = [&](Term each) { return each.spread(op.getAxes(), x.shape()); };
  Term chosen = equal(x, spread(best));
  Term share = g / chosen.to(g.element()).sum(op.getAxes());
  Term others = select(equal(best, best) | equal(g, 0), 0, g.like(NAN));
  return select(chosen, spread(share), spread(others));
}

} // namespace

Inferred SumOp::infer(Adaptor op) { return reducedType(op.getSource(), op.getAxes()); }
Elements SumOp::evaluate(Operands operands) { return fold(*this, operands[0], 0); }
Value SumOp::pullBack(unsigned, Term g) { return g.spread(getAxes(), shapeOf(getSource())); }

Inferred MaxOp::infer(Adaptor op) { return reducedType(op.getSource(), op.getAxes()); }
Elements MaxOp::evaluate(Operands operands) { return fold(*this, operands[0], -INFINITY); }
Value MaxOp::pullBack(unsigned, Term g) { return pullBackExtreme(*this, g); }

Inferred MinOp::infer(Adaptor op) { return reducedType(op.getSource(), op.getAxes()); }
Elements MinOp::evaluate(Operands operands) { return fold(*this, operands[0], INFINITY); }
Value MinOp::pullBack(unsigned, Term g) { return pullBackExtreme(*this, g); }

const Family reductionFamily{};

} // namespace mlir::ssm
