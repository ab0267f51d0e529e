// The canonical form. However a model spells its views, patterns and the fuser see one shape of IR:
// slices next to the data, then arithmetic, then one arrange, with reshapes that join dimensions
// pushed down until they cancel. These rewrites ignore aliasing, so they follow functionalize.

#include "dialect/Ops.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::ssm {
namespace {

/// A rule builds and returns the replacement, or returns null having built nothing.
template <class Op>
using Rule = Value (*)(Op, OpSite);

template <class Op, class Base>
struct RulePattern : Base {
  RulePattern(MLIRContext *context, Rule<Op> rule) : Base(context), rule(rule) {}

  LogicalResult matchAndRewrite(Op op, PatternRewriter &rewriter) const override {
    Value replacement = rule(op, OpSite(rewriter, op.getLoc()));
    if (replacement)
      rewriter.replaceOp(op, replacement);
    return success(bool(replacement));
  }

  Rule<Op> rule;
};

bool isZero(Value value) { return constantOf(value) == Scalar(0); }

/// A constant again, in another shape.
Term refill(Value constant, ArrayRef<int64_t> shape, OpSite site) {
  return site.remake(constant.getDefiningOp(), {}, shape, elementOf(constant));
}

//===-- Views ---------------------------------------------------------------------------------===//

Value viewOfConstant(Reindexing op, OpSite site) {
  Value source = op->getOperand(0);
  return source.getDefiningOp<ConstantOp>() ? refill(source, shapeOf(op->getResult(0)), site)
                                            : Value();
}

Value simplifyArrange(ArrangeOp op, OpSite site) {
  if (auto inner = op.getSource().getDefiningOp<ArrangeOp>()) {
    Shape axes = llvm::map_to_vector(
        inner.getAxes(), [&](int64_t axis) { return axis < 0 ? axis : op.getAxes()[axis]; });
    return site(inner.getSource()).arrange(axes, shapeOf(op));
  }
  if (auto inner = op.getSource().getDefiningOp<ReshapeOp>(); inner && op.keepsOrder())
    return site(inner.getSource()).reshape(shapeOf(op));
  return {};
}

Value simplifyReshape(ReshapeOp op, OpSite site) {
  Term source = site(op.getSource());
  auto arranged = source.getDefiningOp<ArrangeOp>();
  if (source.getDefiningOp<ReshapeOp>() || (arranged && arranged.keepsOrder()))
    return site(source.getDefiningOp()->getOperand(0)).reshape(shapeOf(op));

  // A reshape is an arrange if it only regroups dimensions along which nothing changes.
  Value data = arranged ? arranged.getSource() : op.getSource();
  Shape from = arranged ? Shape(arranged.getAxes()) : allAxes(source.rank());
  Shape axes(from.size(), -1);
  for (const ReshapeOp::Span &span : op.spans())
    for (auto [axis, old] : llvm::zip_equal(axes, from))
      if (llvm::is_contained(span.source, old)) {
        if (span.source.size() > 1 || span.result.size() > 1)
          return {};
        axis = span.result[0];
      }
  return site(data).arrange(axes, shapeOf(op));
}

/// Windows that tile their axis in order, as those of a 1 x 1 convolution do, only regroup it.
Value simplifyStrided(StridedOp op, OpSite site) {
  if (op.getOffset() != 0 || countOf(op) != countOf(op.getSource()))
    return {};
  for (auto [size, stride, dense] :
       llvm::zip_equal(op.sizes(), op.getStrides(), denseStrides(op.sizes())))
    if (size > 1 && stride != dense)
      return {};
  return site(op.getSource()).reshape(shapeOf(op));
}

/// A few elements of a large concat come from its pieces, so that the whole need not be made.
Value sliceOfPieces(SliceOp op, ConcatOp whole, OpSite site) {
  int64_t axis = int64_t(op.getAxis()), next = op.first(), left = op.count();
  SmallVector<Term> parts;
  for (Value piece : whole.getPieces()) {
    int64_t size = shapeOf(piece)[axis];
    int64_t taken = std::clamp(llvm::divideCeilSigned(size - next, op.stride()), int64_t(0), left);
    if (taken > 0)
      parts.push_back(site(piece).slice(axis, next, taken, op.stride()));
    next += taken * op.stride() - size;
    left -= taken;
  }
  return concat(parts, axis);
}

Value simplifySlice(SliceOp op, OpSite site) {
  int64_t axis = int64_t(op.getAxis()), start = op.first(), step = op.stride(), count = op.count();
  Value source = op.getSource();
  if (auto inner = source.getDefiningOp<SliceOp>(); inner && inner.getAxis() == op.getAxis())
    return site(inner.getSource())
        .slice(axis, inner.first() + start * inner.stride(), count, step * inner.stride());

  if (auto inner = source.getDefiningOp<ArrangeOp>()) {
    Term data = site(inner.getSource());
    if (const auto *found = llvm::find(inner.getAxes(), axis); found != inner.getAxes().end())
      data = data.slice(found - inner.getAxes().begin(), start, count, step);
    return data.arrange(inner.getAxes(), shapeOf(op));
  }

  if (auto inner = source.getDefiningOp<ConcatOp>(); inner && inner.getAxis() == op.getAxis()) {
    auto [low, high] = std::minmax({start, start + (count - 1) * step});
    int64_t begin = 0;
    for (Value piece : inner.getPieces()) {
      if (low >= begin && high < begin + shapeOf(piece)[axis])
        return site(piece).slice(axis, start - begin, count, step);
      begin += shapeOf(piece)[axis];
    }
    if (step > 0 && 4 * count <= begin)
      return sliceOfPieces(op, inner, site);
  }

  if (auto inner = source.getDefiningOp<AsRealOp>(); inner && axis == rankOf(op) - 1 && count == 1)
    return (start == 0 ? real : imag)(site(inner.getSource())).reshape(shapeOf(op));
  return {};
}

/// slice(f(x, y))  ->  f(slice(x), slice(y)), where f is only ever used in a few disjoint slices.
/// This brings the halves of a GLU, or the chunks of a projection, next to their product.
Value sliceBeforeComputing(SliceOp op, OpSite site) {
  constexpr unsigned mostSlices = 4;
  auto producer = op.getSource().getDefiningOp<Pointwise>();
  if (!producer || op.getSource().hasNUsesOrMore(mostSlices + 1))
    return {};
  int64_t taken = 0;
  for (Operation *user : producer->getUsers()) {
    if (!isa<SliceOp>(user))
      return {};
    taken += countOf(user->getResult(0));
  }
  if (taken > countOf(op.getSource()))
    return {};
  auto operands = llvm::map_to_vector(producer->getOperands(), [&](Value x) -> Value {
    return site.remake(op, x, shapeOf(op), elementOf(x));
  });
  return OpSite(*site.builder, producer.getLoc())
      .remake(producer, operands, shapeOf(op), elementOf(op));
}

/// [x[a:b], x[b:c]]  ->  x[a:c]. A complex value that is split and paired again has this form.
Value joinAdjacentSlices(ConcatOp op, OpSite site) {
  auto head = op.getOperand(0).getDefiningOp<SliceOp>();
  for (auto [index, piece] : llvm::enumerate(op.getPieces())) {
    auto slice = piece.getDefiningOp<SliceOp>();
    if (!slice || slice.getSource() != head.getSource() || slice.getAxis() != op.getAxis() ||
        slice.stride() != 1 || slice.first() != head.first() + op.startOf(index))
      return {};
  }
  auto axis = int64_t(op.getAxis());
  return site(head.getSource()).slice(axis, head.first(), shapeOf(op)[axis]);
}

template <class Op, class Inverse>
Value cancelInverse(Op op, OpSite) {
  auto inner = op->getOperand(0).template getDefiningOp<Inverse>();
  return inner ? inner->getOperand(0) : Value();
}

/// argmax(merge(x))  ->  merge(argmax(x)), where only other axes are joined.
Value argmaxBeforeMerge(ArgmaxOp op, OpSite site) {
  auto reshape = op.getSource().getDefiningOp<ReshapeOp>();
  if (!reshape || !reshape.merges())
    return {};
  for (const ReshapeOp::Span &span : reshape.spans())
    if (span.source.size() == 1 && span.result == Shape{int64_t(op.getAxis())})
      return argmax(site(reshape.getSource()), span.source[0], op.getSmallest(), op.getUnique())
          .reshape(shapeOf(op));
  return {};
}

//===-- Pointwise ops -------------------------------------------------------------------------===//

/// Whether IEEE 754 leaves the last bit of the result open. Those are the costly ops.
bool isApproximated(Pointwise op) {
  constexpr unsigned costOfFunction = 12;
  return op.cost() >= costOfFunction && !isa<SqrtOp, FmodOp, RandomOp>(op);
}

Value foldConstants(Pointwise op, OpSite site) {
  Value result = op->getResult(0);
  if (!llvm::all_of(op->getOperands(), [](Value x) { return x.getDefiningOp<ConstantOp>(); }))
    return {};
  Elements numbers;
  bool runtime = false;
  for (Value x : op->getOperands()) {
    numbers.push_back(roundTo(elementOf(x), *constantOf(x)));
    runtime |= x.getDefiningOp<ConstantOp>().getRuntime();
  }
  // Evaluate a twin of rank zero, in a block of its own.
  Block scratch;
  OpBuilder builder(op.getContext());
  builder.setInsertionPointToEnd(&scratch);
  OpSite aside(builder, op.getLoc());
  auto scalars = llvm::map_to_vector(op->getOperands(),
                                     [&](Value x) -> Value { return refill(x, {}, aside); });
  auto pointers = llvm::map_to_vector(numbers, [](const Scalar &number) { return &number; });
  Term twin = aside.remake(op, scalars, {}, elementOf(result));
  Scalar number = twin.getDefiningOp<Computation>().evaluate(pointers)[0];

  // Doubles do not hold every 64-bit integer.
  auto isExact = [](Scalar x, Value of) {
    return isInexact(elementOf(of)) || std::abs(x) < 0x1p53;
  };
  if (!isExact(number, result) || !llvm::equal(numbers, op->getOperands(), isExact))
    return {};
  // A kernel may round a function such as exp otherwise, and then equal arguments would differ.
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
  ArrayRef<int64_t> shape = shapeOf(common.getSource());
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
      ArrayRef<int64_t> shape = shapeOf(reshape.getSource());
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
        constant && constant.number() == Scalar(Neutral))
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
  if (factor && std::isfinite(std::abs(roundTo(elementOf(op), *factor))))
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
                int64_t(whole.getAxis()));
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
  auto axis = int64_t(a.getAxis());
  struct Segment {
    Value piece;
    int64_t start, count;
  };
  SmallVector<Segment> segments;
  for (int64_t at = 0, i = 0, j = 0; at < shapeOf(op)[axis];) {
    int64_t stop = std::min(a.startOf(i + 1), b.startOf(j + 1));
    if (isZero(b.getOperand(j)))
      segments.push_back({a.getOperand(i), at - a.startOf(i), stop - at});
    else if (isZero(a.getOperand(i)))
      segments.push_back({b.getOperand(j), at - b.startOf(j), stop - at});
    else
      return {};
    at = stop;
    i += at == a.startOf(i + 1);
    j += at == b.startOf(j + 1);
  }
  return concat(
      llvm::map_to_vector<4>(
          segments, [&](const Segment &s) { return site(s.piece).slice(axis, s.start, s.count); }),
      axis);
}

//===-- Products ------------------------------------------------------------------------------===//

/// Replaces each label by the labels of the dimensions that were merged into it.
Value absorbMerge(ContractOp op, unsigned side, ReshapeOp merge, OpSite site) {
  SmallVector<Shape> factors =
      llvm::map_to_vector<4>(op.labelSizes(), [](int64_t size) { return Shape{size}; });
  for (const ReshapeOp::Span &span : merge.spans())
    factors[op.labelsOf(side)[span.result[0]]] = llvm::map_to_vector(
        span.source, [&](int64_t axis) { return shapeOf(merge.getSource())[axis]; });
  Shape firsts{0};
  for (const Shape &sizes : factors)
    firsts.push_back(firsts.back() + int64_t(sizes.size()));

  auto expand = [&](ArrayRef<int64_t> old) {
    Shape labels, shape;
    for (int64_t label : old) {
      llvm::append_range(labels, llvm::seq(firsts[label], firsts[label + 1]));
      shape.append(factors[label]);
    }
    return std::pair(labels, shape);
  };
  auto [aLabels, aShape] = expand(op.getLhsLabels());
  auto [bLabels, bShape] = expand(op.getRhsLabels());
  Term a = site(op.getLhs()).reshape(aShape), b = site(op.getRhs()).reshape(bShape);
  return contract(a, aLabels, b, bLabels, expand(allAxes(rankOf(op))).second).reshape(shapeOf(op));
}

Value simplifyContract(ContractOp op, OpSite site) {
  for (unsigned side : {0U, 1U}) {
    Value x = op.getOperand(side);
    if (auto reshape = x.getDefiningOp<ReshapeOp>(); reshape && reshape.merges())
      return absorbMerge(op, side, reshape, site);
    // An arrange that only drops sizes of one is what `contract` itself builds.
    if (auto arranged = x.getDefiningOp<ArrangeOp>();
        arranged && (!arranged.keepsOrder() || llvm::is_contained(shapeOf(x), 1))) {
      std::array<Term, 2> terms{site(op.getLhs()), site(op.getRhs())};
      std::array<Shape, 2> labels{Shape(op.getLhsLabels()), Shape(op.getRhsLabels())};
      terms[side] = site(arranged.getSource());
      labels[side] = llvm::map_to_vector(arranged.getAxes(), [&](int64_t axis) {
        return axis < 0 ? -1 : op.labelsOf(side)[axis];
      });
      return contract(terms[0], labels[0], terms[1], labels[1], shapeOf(op));
    }
  }
  return {};
}

template <class Op>
void addRule(RewritePatternSet &patterns, Rule<Op> rule) {
  using Base = std::conditional_t<std::is_base_of_v<OpState, Op> && !requires {
    Op::getInterfaceID();
  }, OpRewritePattern<Op>, OpInterfaceRewritePattern<Op>>;
  patterns.add<RulePattern<Op, Base>>(patterns.getContext(), rule);
}

} // namespace

void SsmDialect::getCanonicalizationPatterns(RewritePatternSet &patterns) const {
  [&](auto... rules) {
    (addRule(patterns, rules), ...);
  }(viewOfConstant, simplifyArrange, simplifyReshape, simplifyStrided, simplifySlice,
    sliceBeforeComputing, joinAdjacentSlices, argmaxBeforeMerge,
    cancelInverse<AsRealOp, AsComplexOp>, cancelInverse<AsComplexOp, AsRealOp>,
    cancelInverse<ConjOp, ConjOp>, cancelInverse<NegOp, NegOp>, foldConstants, hoistAboveArrange,
    hoistAboveMerge, dropAddedZero, dropNeutral<SubOp, 0, false>, dropNeutral<MulOp, 1, true>,
    dropNeutral<DivOp, 1, false>, simplifyGradMul, simplifyConvert, convertPieces,
    partOfComplex<RealOp, 0>, partOfComplex<ImagOp, 1>, addDisjointPieces, simplifyContract);
}

} // namespace mlir::ssm
