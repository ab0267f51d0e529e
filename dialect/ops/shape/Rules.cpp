#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

Elements viewed(Reindexing op, const Scalar *source) {
  Elements result;
  result.reserve(countOf(op->getResult(0)));
  forEachElement<1>(shapeOf(op->getResult(0)), {rowMajor(op->getOperand(0), op.sourceIndex())},
                    [&](int64_t at) { result.push_back(source[at]); });
  return result;
}

/// Puts the elements of a slice back where they came from, with zeros between and around them.
Term unslice(SliceOp op, Term values) {
  int64_t axis = op.getAxis(), step = op.stride();
  Extent start = op.first(), count = op.count();
  if (step < 0) {
    values = values.flip(axis);
    start += (count - 1) * step;
    step = -step;
  }
  if (step > 1) {
    Shape spaced = resized(values.shape(), axis, count * step);
    values = stack(values, axis + 1).pad(axis + 1, 0, step - 1).reshape(spaced);
  }
  return values.pad(axis, start, shapeOf(op.getSource())[axis] - start - count * step);
}

} // namespace

//===-- constant and iota ---------------------------------------------------------------------===//

Scalar ConstantOp::number() {
  return {getValue().fixed(), getImaginaryAttr() ? getImaginaryAttr().getValueAsDouble() : 0};
}

Elements ConstantOp::evaluate(Operands) { return Elements(countOf(*this), number()); }

Elements IotaOp::evaluate(Operands) {
  Elements result(countOf(*this));
  std::iota(result.begin(), result.end(), 0.0);
  return result;
}

//===-- arrange -------------------------------------------------------------------------------===//

LogicalResult ArrangeOp::verify() {
  if (int64_t(getAxes().size()) != rankOf(getSource()))
    return emitOpError("needs one axis for each dimension of the source");
  for (auto [axis, size] : llvm::zip_equal(getAxes(), shapeOf(getSource()))) {
    if (axis < -1 || axis >= rankOf(*this) || (axis >= 0 && llvm::count(getAxes(), axis) > 1))
      return emitOpError("has an axis that is repeated or out of range: ") << axis;
    if (size != (axis < 0 ? Extent(1) : shapeOf(*this)[axis]))
      return emitOpError("changes the size of a dimension of size ") << size.hint();
  }
  return success();
}

bool ArrangeOp::keepsOrder() {
  return !broadcasts() && llvm::is_sorted(llvm::make_filter_range(
                              getAxes(), [](int64_t axis) { return axis >= 0; }));
}

AffineMap ArrangeOp::sourceIndex() { return followAxes(getContext(), shapeOf(*this), getAxes()); }
Elements ArrangeOp::evaluate(Operands operands) { return viewed(*this, operands[0]); }

Value ArrangeOp::pullBack(unsigned, Term g) {
  Axes repeated = without(allAxes(g.rank()), getAxes());
  return g.sum(repeated).arrange(positionsOf(getAxes(), without(allAxes(g.rank()), repeated)),
                                 shapeOf(getSource()));
}

FailureOr<Axes> ArrangeOp::operandTimeAxes(int64_t time) {
  return Axes{positionOf(getAxes(), time)};
}

Value ArrangeOp::writeBack(Term base, Term updated) {
  return broadcasts() ? Value() : pullBack(0, updated);
}

//===-- slice ---------------------------------------------------------------------------------===//

LogicalResult SliceOp::verify() {
  ArrayRef<Extent> source = shapeOf(getSource());
  if (!hasAxis(getSource(), getAxis()) || rankOf(*this) != rankOf(getSource()) ||
      ArrayRef(resized(source, getAxis(), count())) != shapeOf(*this))
    return emitOpError("may change only the size of its axis");
  Extent last = first() + (count() - 1) * stride();
  if (stride() == 0 || std::min(first(), last) < 0 || std::max(first(), last) >= source[getAxis()])
    return emitOpError("reaches outside its source, or has a step of zero");
  return success();
}

AffineMap SliceOp::sourceIndex() {
  SmallVector<Strided> index = positionsOf(ownIndex(*this));
  index[getAxis()].offset = first();
  index[getAxis()].strides[getAxis()] *= stride();
  return linearMap(getContext(), rankOf(*this), index);
}

Elements SliceOp::evaluate(Operands operands) { return viewed(*this, operands[0]); }
Value SliceOp::pullBack(unsigned, Term g) { return unslice(*this, g); }

Value SliceOp::writeBack(Term base, Term updated) {
  if (stride() != 1) {
    Term covered = updated.site.constant(updated.shape(), IntegerType::get(getContext(), 1), 1);
    return select(unslice(*this, covered), unslice(*this, updated), base);
  }
  // With its pieces reused, a loop that fills `base` slice by slice does not copy it each time.
  int64_t axis = getAxis();
  Extent stop = first() + count();
  SmallVector<Term> pieces = sliceInPieces(base, axis, 0, first());
  pieces.push_back(updated);
  pieces.append(sliceInPieces(base, axis, stop, base.size(axis) - stop));
  return concat(pieces, axis);
}

//===-- strided -------------------------------------------------------------------------------===//

LogicalResult StridedOp::verifyWindows(Operation *op, Value whole, Value windows, size_t axis,
                                       ArrayRef<Extent> strides, Extent offset) {
  ArrayRef<Extent> source = shapeOf(whole), result = shapeOf(windows);
  size_t count = strides.size();
  if (axis >= source.size() || count == 0 || result.size() != source.size() + count - 1 ||
      source.take_front(axis) != result.take_front(axis) ||
      source.drop_front(axis + 1) != result.drop_front(axis + count) ||
      elementOf(whole) != elementOf(windows))
    return op->emitOpError("may only replace its axis by one for each stride");
  bool fits = offset >= 0 && offset < source[axis];
  Extent last = offset;
  for (auto [size, stride] : llvm::zip_equal(result.slice(axis, count), strides)) {
    bool overflows = double(size.hint() - 1) * double(stride.hint()) > 0x1p56;
    fits = fits && stride >= 0 && !overflows && (last += (size - 1) * stride) < source[axis];
  }
  if (!fits)
    return op->emitOpError("reaches outside its source, or has a negative stride");
  return success();
}

LogicalResult StridedOp::verify() {
  return verifyWindows(*this, getSource(), *this, getAxis(), getStrides(), getOffset());
}

AffineMap StridedOp::sourceIndex() {
  SmallVector<Strided> index = positionsOf(ownIndex(*this));
  Strided *first = index.begin() + getAxis();
  Strides strides(rankOf(*this));
  llvm::copy(getStrides(), strides.begin() + getAxis());
  *first = Strided{getOffset(), strides}.through(ownIndex(*this));
  index.erase(first + 1, first + getStrides().size());
  return linearMap(getContext(), rankOf(*this), index);
}

Elements StridedOp::evaluate(Operands operands) { return viewed(*this, operands[0]); }

Value StridedOp::pullBack(unsigned, Term g) {
  return overlapAdd(g, getAxis(), getStrides(), getOffset(), shapeOf(getSource())[getAxis()]);
}

FailureOr<Axes> StridedOp::operandTimeAxes(int64_t time) {
  int64_t first = getAxis(), count = getStrides().size();
  if (time >= first && time < first + count)
    return failure();
  return Axes{time < first ? time : time - count + 1};
}

Value StridedOp::writeBack(Term base, Term updated) { return {}; }

//===-- reshape -------------------------------------------------------------------------------===//

SmallVector<ReshapeOp::Span> ReshapeOp::spans() {
  ArrayRef<Extent> from = shapeOf(getSource()), onto = shapeOf(*this);
  SmallVector<Span> all;
  Extent taken = 1, given = 1;
  for (size_t i = 0, j = 0; i < from.size() || j < onto.size();) {
    bool takes = i < from.size() && taken.hint() <= given.hint();
    Extent size = takes ? from[i++] : onto[j++];
    if (size == 1)
      continue;
    if (taken == given)
      all.emplace_back();
    (takes ? all.back().source : all.back().result).push_back(int64_t(takes ? i : j) - 1);
    (takes ? taken : given) *= size;
  }
  return all;
}

bool ReshapeOp::merges() {
  SmallVector<Span> all = spans();
  return llvm::all_of(all, [](const Span &span) { return span.result.size() == 1; }) &&
         llvm::any_of(all, [](const Span &span) { return span.source.size() > 1; });
}

SmallVector<Shape> ReshapeOp::factors() {
  SmallVector<Shape> all(rankOf(*this), Shape{1});
  for (const Span &span : spans())
    all[span.result[0]] = picked(shapeOf(getSource()), span.source);
  return all;
}

/// Splitting a dimension is linear in the result's indices; joining two needs a division.
AffineMap ReshapeOp::sourceIndex() {
  SmallVector<Strided> index(rankOf(getSource()), {0, Strides(rankOf(*this))});
  for (const Span &span : spans()) {
    if (span.source.size() > 1)
      return {};
    index[span.source[0]].strides = denseStrides(shapeOf(*this), span.result);
  }
  return linearMap(getContext(), rankOf(*this), index);
}

FailureOr<Axes> ReshapeOp::operandTimeAxes(int64_t time) {
  for (const Span &span : spans())
    if (span.result == Axes{time} && span.source.size() == 1)
      return span.source;
  return failure();
}

Elements ReshapeOp::evaluate(Operands operands) {
  return {operands[0], operands[0] + countOf(*this)};
}
Value ReshapeOp::pullBack(unsigned, Term g) { return g.reshape(shapeOf(getSource())); }
Value ReshapeOp::writeBack(Term base, Term updated) { return pullBack(0, updated); }

//===-- concat --------------------------------------------------------------------------------===//

Inferred ConcatOp::infer(Adaptor op) {
  int64_t axis = op.getAxis();
  if (op.getPieces().empty() || !hasAxis(op.getPieces()[0], axis))
    return {"has no axis " + Twine(axis)};
  Shape shape = resized(shapeOf(op.getPieces()[0]), axis, 0);
  for (Value piece : op.getPieces()) {
    if (shapeOf(piece).size() != shape.size() ||
        without(shapeOf(piece), axis) != without(shape, axis))
      return {"needs pieces that differ only along its axis"};
    shape[axis] += shapeOf(piece)[axis];
  }
  return {shape, elementOf(op.getPieces()[0])};
}

Extent ConcatOp::startOf(unsigned piece) {
  Extent start = 0;
  for (Value earlier : getPieces().take_front(piece))
    start += shapeOf(earlier)[getAxis()];
  return start;
}

Elements ConcatOp::evaluate(Operands operands) {
  Elements result(countOf(*this));
  Strided place{0, denseStrides(shapeOf(*this))};
  for (auto [piece, elements] : llvm::zip_equal(getPieces(), operands)) {
    const Scalar *next = elements;
    forEachElement<1>(shapeOf(piece), {place}, [&](int64_t at) { result[at] = *next++; });
    place.offset += place.strides[getAxis()] * shapeOf(piece)[getAxis()];
  }
  return result;
}

Value ConcatOp::pullBack(unsigned operand, Term g) {
  return g.slice(getAxis(), startOf(operand), shapeOf(getOperand(operand))[getAxis()]);
}

//===-- as_real and as_complex ----------------------------------------------------------------===//

Inferred AsRealOp::infer(Adaptor op) {
  Value numbers = op.getSource();
  return {replaced(shapeOf(numbers), rankOf(numbers), 0, {2}), partType(elementOf(numbers))};
}

FailureOr<Axes> AsRealOp::operandTimeAxes(int64_t time) {
  return time < rankOf(getSource()) ? Axes{time} : FailureOr<Axes>();
}

Value AsRealOp::pullBack(unsigned, Term g) { return asComplex(g); }

Elements AsRealOp::evaluate(Operands operands) {
  return splitPairs(ArrayRef(operands[0], countOf(getSource())));
}

Inferred AsComplexOp::infer(Adaptor op) {
  Value pairs = op.getSource();
  if (rankOf(pairs) == 0 || shapeOf(pairs).back() != 2)
    return {"needs a source with a last axis of two"};
  return {shapeOf(pairs).drop_back(), ComplexType::get(elementOf(pairs))};
}

Value AsComplexOp::pullBack(unsigned, Term g) { return asReal(g); }
Elements AsComplexOp::evaluate(Operands operands) { return joinPairs(operands[0], countOf(*this)); }

Parts AsRealOp::split(ArrayRef<Parts> x) {
  return {stack({x[0].realOrZero(), x[0].imagOrZero()}, rankOf(getSource())), {}};
}

Parts AsComplexOp::split(ArrayRef<Parts> x) {
  return {x[0].re.pick(rankOf(*this), 0), x[0].re.pick(rankOf(*this), 1)};
}

} // namespace mlir::ssm
