// Folds constants, and moves views from before pointwise ops to after them.

#include "dialect/ops/Canonical.h"

namespace mlir::ssm {
namespace {

/// Whether IEEE 754 leaves the last bit of the result open. Those are the costly ops.
bool isApproximated(Pointwise op) {
  return op.cost() >= Pointwise::costOfFunction && !isa<SqrtOp, FmodOp, RandomOp>(op);
}

/// The value that a kernel has for a constant of f32 or f64.
std::optional<Real> roundedConstant(Value x) {
  std::optional<Real> number = realConstantOf(x);
  if (number && elementOf(x).isF32())
    return number->roundedToFloat();
  return elementOf(x).isF64() ? number : std::nullopt;
}

/// Arithmetic on constants of which some are symbolic gives another formula.
Value foldFormulas(Pointwise op, OpSite site) {
  Value result = op->getResult(0);
  std::optional<Real> a = roundedConstant(op->getOperand(0)),
                      b = roundedConstant(op->getOperands().back());
  if (!a || !b || !isa<AddOp, SubOp, MulOp, DivOp, NegOp>(op))
    return {};
  Real number = isa<AddOp>(op)   ? *a + *b
                : isa<SubOp>(op) ? *a - *b
                : isa<MulOp>(op) ? *a * *b
                : isa<DivOp>(op) ? *a / *b
                                 : *a * -1.0;
  return site.runtimeConstant(shapeOf(result), elementOf(result), number);
}

Value foldConstants(Pointwise op, OpSite site) {
  Value result = op->getResult(0);
  if (!llvm::all_of(op->getOperands(), [](Value x) { return x.getDefiningOp<ConstantOp>(); }))
    return {};
  if (!llvm::all_of(op->getOperands(), [](Value x) { return constantOf(x).has_value(); }))
    return foldFormulas(op, site);
  Elements numbers;
  bool runtime = false;
  for (Value x : op->getOperands()) {
    numbers.push_back(roundTo(elementOf(x), *constantOf(x)));
    runtime |= x.getDefiningOp<ConstantOp>().getRuntime();
  }
  // Evaluate a copy of the op that has one element.
  OwningOpRef<Operation *> copy = op->clone();
  copy->getResult(0).setType(tensorType({}, elementOf(result)));
  auto pointers = llvm::map_to_vector(numbers, [](const Scalar &number) { return &number; });
  Scalar number = cast<Computation>(*copy).evaluate(pointers)[0];

  // Doubles do not hold every 64-bit integer.
  auto isExact = [](Scalar x, Value of) {
    return isInexact(elementOf(of)) || std::abs(x) < 0x1p53;
  };
  if (!isExact(number, result) || !llvm::equal(numbers, op->getOperands(), isExact))
    return {};
  // A kernel may round a function such as exp differently. A folded result would then differ from
  // one computed at run time from the same argument.
  if (isApproximated(op) && number != 0.0 && number != 1.0 && std::isfinite(std::abs(number)))
    return {};
  return site.constant(shapeOf(result), elementOf(result), number, runtime);
}

/// f(arrange(x), arrange(y))  ->  arrange(f(x, y)), so that nothing is computed once per repeat.
Value hoistAboveArrange(Pointwise op, OpSite site) {
  ArrangeOp common;
  for (Value x : op->getOperands()) {
    if (x.getDefiningOp<ConstantOp>())
      continue;
    auto arranged = x.getDefiningOp<ArrangeOp>();
    if (!arranged || (common && arranged.getAxes() != common.getAxes()))
      return {};
    common = arranged;
  }
  if (!common)
    return {};
  ArrayRef<Extent> shape = shapeOf(common.getSource());
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value {
    auto arranged = x.getDefiningOp<ArrangeOp>();
    return arranged ? Value(arranged.getSource()) : refill(x, shape, site);
  });
  return site.remake(op, operands, shape, elementOf(op->getResult(0)))
      .arrange(common.getAxes(), shapeOf(common));
}

/// f(merge(x), y)  ->  merge(f(x, split(y))). Kernels can read through a split, but not a merge.
Value hoistAboveMerge(Pointwise op, OpSite site) {
  for (Value x : op->getOperands())
    if (auto reshape = x.getDefiningOp<ReshapeOp>(); reshape && reshape.merges()) {
      ArrayRef<Extent> shape = shapeOf(reshape.getSource());
      auto operands = llvm::map_to_vector(op->getOperands(),
                                          [&](Value y) -> Value { return site(y).reshape(shape); });
      return site.remake(op, operands, shape, elementOf(op->getResult(0))).reshape(shapeOf(x));
    }
  return {};
}

template <class Op, int Neutral, bool Commutes>
Value dropNeutral(Op op, OpSite) {
  for (unsigned side = Commutes ? 0 : 1; side < 2; ++side)
    if (auto constant = op.getOperand(side).template getDefiningOp<ConstantOp>();
        constant && constantOf(constant) == Scalar(Neutral))
      return op.getOperand(1 - side);
  return {};
}

/// x + 0  ->  x, unless the sum is read by an op that tells -0 from 0. Programs add zero before
/// such an op to turn the first into the second.
Value dropAddedZero(AddOp op, OpSite site) {
  auto readsSign = [](OpOperand &use) {
    return isa<Atan2Op>(use.getOwner()) ||
           (isa<DivOp>(use.getOwner()) && use.getOperandNumber() == 1);
  };
  return llvm::any_of(op->getUses(), readsSign) ? Value() : dropNeutral<AddOp, 0, true>(op, site);
}

/// A finite factor cannot turn a zero cotangent into NaN.
Value simplifyGradMul(GradMulOp op, OpSite site) {
  if (isZero(op.getA()))
    return op.getA();
  std::optional<Scalar> factor = constantOf(op.getB());
  std::optional<Real> formula = factor ? std::nullopt : roundedConstant(op.getB());
  if (factor ? std::isfinite(std::abs(roundTo(elementOf(op), *factor)))
             : formula && *formula * 0.0 == 0.0)
    return site(op.getA()) * site(op.getB());
  return {};
}

Value simplifyConvert(ConvertOp op, OpSite site) {
  if (elementOf(op.getA()) == elementOf(op))
    return op.getA();
  auto inner = op.getA().getDefiningOp<ConvertOp>();
  if (!inner)
    return {};
  Type first = elementOf(inner.getA()), middle = elementOf(inner);
  bool lossless = isInexact(first) == isInexact(middle) && bytesOf(first) < bytesOf(middle);
  return lossless ? site(inner.getA()).to(elementOf(op)) : Value();
}

/// convert([a, b])  ->  [convert(a), convert(b)], so that each piece is stored once, in its last
/// type.
Value convertPieces(ConvertOp op, OpSite site) {
  auto whole = op.getA().getDefiningOp<ConcatOp>();
  if (!whole || !whole->hasOneUse())
    return {};
  return concat(llvm::map_to_vector<4>(whole.getPieces(),
                                       [&](Value piece) { return site(piece).to(elementOf(op)); }),
                whole.getAxis());
}

template <class Op, unsigned Part>
Value partOfComplex(Op op, OpSite) {
  auto whole = op.getA().template getDefiningOp<ComplexOp>();
  return whole ? whole.getOperand(Part) : Value();
}

/// [a, 0] + [0, b]  ->  [a, b]. The gradients of the chunks of a tensor arrive in this form.
Value addDisjointPieces(AddOp op, OpSite site) {
  auto a = op.getA().getDefiningOp<ConcatOp>(), b = op.getB().getDefiningOp<ConcatOp>();
  if (!a || !b || a.getAxis() != b.getAxis())
    return {};
  int64_t axis = a.getAxis();
  struct Segment {
    Value piece;
    Extent start, count;
  };
  SmallVector<Segment> segments;
  // Position `at` lies in piece i of `a`, which starts at aStart, and likewise in piece j of `b`.
  unsigned i = 0, j = 0;
  for (Extent at, aStart, bStart; i < a.getNumOperands() && j < b.getNumOperands();) {
    Value aPiece = a.getOperand(i), bPiece = b.getOperand(j);
    Extent aStop = aStart + shapeOf(aPiece)[axis], bStop = bStart + shapeOf(bPiece)[axis];
    Extent stop = std::min(aStop, bStop);
    if (isZero(bPiece))
      segments.push_back({aPiece, at - aStart, stop - at});
    else if (isZero(aPiece))
      segments.push_back({bPiece, at - bStart, stop - at});
    else
      return {};
    at = stop;
    if (isEqual(at, aStop))
      ++i, aStart = at;
    if (isEqual(at, bStop))
      ++j, bStart = at;
  }
  return concat(
      llvm::map_to_vector<4>(
          segments, [&](const Segment &s) { return site(s.piece).slice(axis, s.start, s.count); }),
      axis);
}

} // namespace

const Family pointwiseFamily{.addCanonicalPatterns = [](RewritePatternSet &patterns) {
  addRules(patterns, cancelInverse<ConjOp, ConjOp>, cancelInverse<NegOp, NegOp>, foldConstants,
           hoistAboveArrange, hoistAboveMerge, dropAddedZero, dropNeutral<SubOp, 0, false>,
           dropNeutral<MulOp, 1, true>, dropNeutral<DivOp, 1, false>, simplifyGradMul,
           simplifyConvert, convertPieces, partOfComplex<RealOp, 0>, partOfComplex<ImagOp, 1>,
           addDisjointPieces);
}};

} // namespace mlir::ssm
