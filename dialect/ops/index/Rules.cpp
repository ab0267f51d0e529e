#include "dialect/core/Interpreter.h"
#include "dialect/ops/Canonical.h"
#include "dialect/ops/index/PairwiseScan.h"
#include "dialect/stream/Rule.h"

#include "common/ranking.h"

namespace mlir::ssm {
namespace {

bool differOnlyAlong(int64_t axis, Value a, Value b) {
  return rankOf(a) == rankOf(b) && without(shapeOf(a), axis) == without(shapeOf(b), axis);
}

/// Whether two tensors have one element type, and differ at most in their size along `axis`.
LogicalResult verifyAlongAxis(Operation *op, Value a, Value b, int64_t axis) {
  if (!hasAxis(a, axis))
    return op->emitOpError("has no axis ") << axis;
  if (elementOf(a) != elementOf(b) || !differOnlyAlong(axis, a, b))
    return op->emitOpError("needs tensors that differ only in their size along its axis");
  return success();
}

/// Row-major elements as [outer][length][inner], where `length` is that of one axis.
struct Lines {
  Lines(Value value, int64_t axis)
      : outer(countOf(shapeOf(value).take_front(axis))), length(shapeOf(value)[axis]),
        inner(countOf(shapeOf(value).drop_front(axis + 1))) {}

  int64_t count() const { return outer * inner; }
  int64_t at(int64_t line, int64_t i) const {
    return (line / inner * length + i) * inner + line % inner;
  }

  int64_t outer, length, inner;
};

/// For each index that is in range, calls `visit` with its own position and the one that it refers
/// to.
void forEachIndex(Lines indexed, Lines named, const Scalar *index,
                  function_ref<void(int64_t, int64_t)> visit) {
  for (int64_t line : llvm::seq(indexed.count()))
    for (int64_t i : llvm::seq(indexed.length))
      if (double j = index[indexed.at(line, i)].real(); j >= 0 && j < double(named.length))
        visit(indexed.at(line, i), named.at(line, int64_t(j)));
}

/// Splits a gather or scatter of complex numbers into one of the real and one of the imaginary
/// parts.
Parts splitSource(Operation *op, ArrayRef<Parts> x) {
  auto onPart = [&](Term part) {
    return part ? part.site.remake(op, {x[0].re, part}, shapeOf(op->getResult(0)), part.element())
                : Term();
  };
  return {onPart(x[1].re), onPart(x[1].im)};
}

} // namespace

//===-- gather --------------------------------------------------------------------------------===//

Inferred GatherOp::infer(Adaptor op) {
  if (!hasAxis(op.getSource(), op.getAxis()))
    return {"has no axis " + Twine(op.getAxis())};
  if (!differOnlyAlong(op.getAxis(), op.getIndex(), op.getSource()))
    return {"needs tensors that differ only in their size along its axis"};
  return {shapeOf(op.getIndex()), elementOf(op.getSource())};
}

FailureOr<Axes> GatherOp::operandTimeAxes(int64_t time) {
  return Axes{time, getAxis() == time ? -1 : time};
}

Elements GatherOp::evaluate(Operands operands) {
  Elements result(countOf(*this));
  forEachIndex({*this, getAxis()}, {getSource(), getAxis()}, operands[0],
               [&](int64_t to, int64_t from) { result[to] = operands[1][from]; });
  return result;
}

Value GatherOp::pullBack(unsigned, Term g) {
  return scatter(g, g.site(getIndex()), getAxis(), shapeOf(getSource())[getAxis()]);
}

Parts GatherOp::split(ArrayRef<Parts> x) { return splitSource(*this, x); }

//===-- scatter -------------------------------------------------------------------------------===//

LogicalResult ScatterOp::verify() {
  if (shapeOf(getIndex()) != shapeOf(getSource()))
    return emitOpError("needs one index for each element of its source");
  if (getCombine() == Combine::Product || (isComplex(*this) && getCombine() != Combine::Sum))
    return emitOpError("combines by Sum or, for real numbers, by Max or Min");
  return verifyAlongAxis(*this, getSource(), *this, getAxis());
}

Elements ScatterOp::evaluate(Operands operands) {
  double direction = getCombine() == Combine::Sum ? 0 : getCombine() == Combine::Max ? 1 : -1;
  // The largest double that is an int64 stands for the extreme integers.
  double extreme = isInexact(elementOf(*this)) ? INFINITY : std::nextafter(0x1p63, 0);
  Elements result(countOf(*this), direction == 0 ? 0 : -direction * extreme);
  auto add = [&](int64_t from, int64_t to) {
    result[to] = combined(getCombine(), result[to], operands[1][from]);
  };
  forEachIndex({getSource(), getAxis()}, {*this, getAxis()}, operands[0], add);
  return result;
}

/// Ties for an extreme share the cotangent evenly.
Value ScatterOp::pullBack(unsigned, Term g) {
  Term index = g.site(getIndex());
  int64_t axis = getAxis();
  if (getCombine() == Combine::Sum)
    return gather(g, index, axis);
  Term chosen = equal(g.site(getSource()), gather(g.site(*this), index, axis));
  Term ties = scatter(chosen.to(g.element()), index, axis, g.size(axis));
  return select(chosen, gather(g / nonzero(ties), index, axis), 0);
}

Parts ScatterOp::split(ArrayRef<Parts> x) { return splitSource(*this, x); }

//===-- cumulative ----------------------------------------------------------------------------===//

LogicalResult CumulativeOp::verify() {
  if (getCombine() == Combine::Min || (isComplex(*this) && getCombine() != Combine::Sum))
    return emitOpError("combines by Sum or, for real numbers, by Max or Product");
  return verifyAlongAxis(*this, *this, *this, getAxis());
}

Elements CumulativeOp::evaluate(Operands operands) {
  Elements result(operands[0], operands[0] + countOf(*this));
  Lines lines(*this, getAxis());
  for (int64_t line : llvm::seq(lines.count()))
    for (int64_t i : llvm::seq<int64_t>(1, lines.length)) {
      Scalar &own = result[lines.at(line, i)];
      own = combined(getCombine(), own, result[lines.at(line, i - 1)]);
    }
  return result;
}

/// For y[i] = y[i - 1] x[i], the whole cotangent of y[i] is t[i] = g[i] + x[i + 1] t[i + 1], and
/// that of x[i] is y[i - 1] t[i]. Nothing is divided, so this holds at zeros, to any order.
static Term pullBackProduct(Term x, Term g, int64_t axis) {
  Type wide = g.site.builder->getF64Type();
  Term factors = x.to(wide).pad(axis, -1, 1);
  Term totals = linearRecurrence(factors.flip(axis), g.to(wide).flip(axis), axis).flip(axis);
  Term before = cumulativeProduct(x.to(wide), axis).pad(axis, 1, -1, 1);
  return timesUnlessZero(totals, before).to(g.element());
}

Value CumulativeOp::pullBack(unsigned, Term g) {
  int64_t axis = getAxis();
  if (getCombine() == Combine::Sum)
    return cumulativeSum(g.flip(axis), axis).flip(axis);
  if (getCombine() == Combine::Product)
    return pullBackProduct(g.site(getSource()), g, axis);
  // An element that sets or equals the record takes the cotangents up to the next such element.
  Term leads = equal(g.site(getSource()), g.site(*this)).flip(axis);
  Term own = sumSinceFlag(g.flip(axis).to(g.site.builder->getF64Type()), leads, axis);
  return select(leads, own, 0).to(g.element()).flip(axis);
}

//===-- argsort -------------------------------------------------------------------------------===//

LogicalResult ArgsortOp::verify() {
  if (failed(verifyAlongAxis(*this, *this, *this, getAxis())))
    return failure();
  if (!differOnlyAlong(getAxis(), getSource(), *this) || countOf(*this) > countOf(getSource()))
    return emitOpError("needs a result with its source's shape, or a shorter one along its axis");
  return success();
}

Elements ArgsortOp::evaluate(Operands operands) {
  Elements result(countOf(*this));
  Lines lines(getSource(), getAxis()), kept(*this, getAxis());
  bool descending = getDescending();
  for (int64_t line : llvm::seq(lines.count())) {
    auto order = llvm::to_vector(llvm::seq(lines.length));
    llvm::stable_sort(order, [&](int64_t i, int64_t j) {
      double a = operands[0][lines.at(line, descending ? j : i)].real();
      double b = operands[0][lines.at(line, descending ? i : j)].real();
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (int64_t place : llvm::seq(kept.length))
      result[kept.at(line, place)] = double(order[place]);
  }
  return result;
}

//===-- argmax --------------------------------------------------------------------------------===//

Inferred ArgmaxOp::infer(Adaptor op) {
  Value source = op.getSource();
  if (!hasAxis(source, op.getAxis()))
    return {"has no axis " + Twine(op.getAxis())};
  return {without(shapeOf(source), op.getAxis()), IntegerType::get(source.getContext(), 64)};
}

Elements ArgmaxOp::evaluate(Operands operands) {
  Elements result(countOf(*this));
  Lines lines(getSource(), getAxis());
  for (int64_t line : llvm::seq(lines.count())) {
    ssmc::Leader<double> leader;
    for (int64_t i : llvm::seq(lines.length))
      leader.offer({(getSmallest() ? -1 : 1) * operands[0][lines.at(line, i)].real(), i});
    result[line] = double(leader.result(getUnique()));
  }
  return result;
}

/// argmax(merge(x))  ->  merge(argmax(x)), where only other axes are joined.
static Value argmaxBeforeMerge(ArgmaxOp op, OpSite site) {
  auto reshape = op.getSource().getDefiningOp<ReshapeOp>();
  if (!reshape || !reshape.merges())
    return {};
  for (const ReshapeOp::Span &span : reshape.spans())
    if (span.source.size() == 1 && span.result == Axes{op.getAxis()})
      return argmax(site(reshape.getSource()), span.source[0], op.getSmallest(), op.getUnique())
          .reshape(shapeOf(op));
  return {};
}

void ArgmaxOp::expand() {
  IRRewriter builder(*this);
  Term x(getSource(), {builder, getLoc()});
  int64_t axis = getAxis();
  Term found = equal(x, (getSmallest() ? x.min(axis) : x.max(axis)).spread(axis, x.shape()));
  Term places = x.site.iota(x.shape(), axis), end = places.likeRuntime(x.size(axis));
  Term first = select(found | isNan(x), places, end).min(axis);
  if (getUnique())
    first = select(equal(found.to(first.element()).sum(axis), 1), first, -1);
  builder.replaceOp(*this, first);
}

//===-- put -----------------------------------------------------------------------------------===//

LogicalResult PutOp::verify() {
  if (failed(verifyAlongAxis(*this, getBase(), getValues(), getAxis())))
    return failure();
  if (shapeOf(getPositions()) != ArrayRef(shapeOf(getValues())[getAxis()]))
    return emitOpError("needs one position for each slice of its values");
  return success();
}

const Family indexFamily{
    .addCanonicalPatterns =
        [](RewritePatternSet &patterns) { addRules(patterns, argmaxBeforeMerge); },
    .attachInterfaces = streamIndexing};

} // namespace mlir::ssm
