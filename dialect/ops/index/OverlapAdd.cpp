// The rules of ssm.overlap_add.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

constexpr int64_t mostUnrolled = 4;

/// Whether another overlap_add uses the result, as in the gradient of a 2D convolution.
bool isFollowed(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<OverlapAddOp>(user) || (isa<SliceOp>(user) && isFollowed(user));
  });
}

/// Adds the taps of the windows one by one, or returns null if there are many. This form does not
/// constrain the layout of `source`, so a product with two axes of windows can store it as a
/// matrix.
Term sumOverTaps(Term source, int64_t axis, ArrayRef<Extent> strides, Extent offset, Extent size) {
  constexpr int64_t mostTaps = 7;
  if (strides.size() != 2 || llvm::is_contained(strides, 0))
    return {};
  int taps = numberOrMost(source.size(axis + 1)) < numberOrMost(source.size(axis));
  if (numberOrMost(source.size(axis + taps)) > mostTaps)
    return {};
  Term total, t = source.site.iota(size, 0), hop = t.likeRuntime(strides[1 - taps]);
  for (int64_t tap : llvm::seq<int64_t>(source.size(axis + taps))) {
    Term start = t - t.likeRuntime(offset + tap * strides[taps]);
    Term window = apply<QuotientOp>(start, hop);
    Term term =
        gather(source.pick(axis + taps, tap), select(equal(window * hop, start), window, -1), axis);
    total = total ? total + term : term;
  }
  return total;
}

/// Element hop * w + phase is the sum over j of tap hop * j + phase of window w - j. With zeros
/// after each tap's windows those terms are a strided view, so nothing is gathered. Null if the
/// windows are dilated or overlap little, or if the zeros would outweigh them.
Term sumOverPhases(Term source, int64_t axis, ArrayRef<Extent> strides, Extent offset,
                   Extent size) {
  if (strides.size() != 2 || llvm::is_contained(strides, 0))
    return {};
  int taps = std::pair(numberOrMost(strides[1]), numberOrMost(source.size(axis + 1))) <
             std::pair(numberOrMost(strides[0]), numberOrMost(source.size(axis)));
  Extent hop = strides[1 - taps], count = source.size(axis + taps);
  Extent terms = ceilDivide(count, hop), row = source.size(axis + 1 - taps) + terms - 1;
  if (strides[taps] != 1 || terms.hint() <= mostUnrolled || row.hint() < 2 * terms.hint())
    return {};
  Term padded = source.moveAxis(axis + taps, axis)
                    .pad(axis, 0, terms * hop - count)
                    .pad(axis + 1, 0, terms - 1);
  Term phases =
      padded.merge(axis, 2).strided(axis, {terms, hop, row}, {hop * row - 1, row, 1}).sum(axis);
  return phases.moveAxis(axis, axis + 1)
      .merge(axis, 2)
      .pad(axis, offset, size - offset - hop * row);
}

/// Lets each element of the result gather its terms from the few windows that contain it, so that
/// no two threads write to one place. Returns null if most of the gathered terms would be zeros.
Term sumOverWindows(Term flat, int64_t axis, ArrayRef<Extent> sizes, ArrayRef<Extent> strides,
                    Extent offset, Extent size) {
  constexpr int64_t mostWaste = 8;
  if (sizes.size() != 2 || llvm::is_contained(strides, 0))
    return {};
  auto termsWithTapsAlong = [&](int side) {
    return strides[side] == 1 ? ceilDivide(sizes[side], strides[1 - side]) : sizes[side];
  };
  int taps = numberOrMost(termsWithTapsAlong(1)) < numberOrMost(termsWithTapsAlong(0)),
      windows = 1 - taps;
  Extent terms = termsWithTapsAlong(taps);
  if ((terms * size).hint() > mostWaste * flat.size(axis).hint())
    return {};

  Shape space{terms, size};
  Strides steps = denseStrides(sizes);
  Term term = flat.site.iota(space, 0), t = flat.site.iota(space, 1);
  auto number = [&](Extent value) { return t.likeRuntime(value); };
  Term hop = number(strides[windows]);
  t = t - number(offset);
  Term tap = strides[taps] == 1 ? t - (apply<QuotientOp>(t, hop) - term) * hop : term;
  Term start = t - tap * number(strides[taps]), window = apply<QuotientOp>(start, hop);
  Term exists = (t >= 0) & (start >= 0) & equal(window * hop, start) &
                (window < number(sizes[windows])) & (tap < number(sizes[taps]));
  Term index = select(exists, window * number(steps[windows]) + tap * number(steps[taps]), -1);

  if (numberOrMost(terms) <= mostUnrolled) {
    Term total = gather(flat, index.pick(0, 0), axis);
    for (int64_t i : llvm::seq<int64_t>(1, terms))
      total = total + gather(flat, index.pick(0, i), axis);
    return total;
  }
  Shape repeated = replaced(flat.shape(), axis, 0, terms);
  index = index.arrange({axis, axis + 1}, resized(repeated, axis + 1, size));
  return gather(flat.spread(axis, repeated), index, axis + 1).sum(axis);
}

} // namespace

LogicalResult OverlapAddOp::verify() {
  return StridedOp::verifyWindows(*this, *this, getSource(), getAxis(), getStrides(), getOffset());
}

Elements OverlapAddOp::evaluate(Operands operands) {
  int64_t axis = getAxis();
  Strides dense = denseStrides(shapeOf(*this));
  Strides steps = llvm::map_to_vector(getStrides(), [&](Extent s) { return s * dense[axis]; });
  ArrayRef<Extent> space = shapeOf(getSource());
  Elements result(countOf(*this));
  forEachElement<2>(space,
                    {Strided{0, denseStrides(space)},
                     Strided{getOffset() * dense[axis], replaced(dense, axis, 1, steps)}},
                    [&](int64_t from, int64_t onto) { result[onto] += operands[0][from]; });
  return result;
}

Value OverlapAddOp::pullBack(unsigned, Term g) {
  return g.strided(getAxis(), sizes(), getStrides(), getOffset());
}

void OverlapAddOp::expand() {
  IRRewriter builder(*this);
  OpSite site(builder, getLoc());
  int64_t axis = getAxis();
  Extent offset = getOffset(), size = shapeOf(*this)[axis];
  Term source = site(getSource());
  Term total = isFollowed(*this) ? sumOverTaps(source, axis, getStrides(), offset, size) : Term();
  total = total ? total : sumOverPhases(source, axis, getStrides(), offset, size);
  Term flat = total ? Term() : source.merge(axis, getStrides().size());
  total = total ? total : sumOverWindows(flat, axis, sizes(), getStrides(), offset, size);
  if (!total) {
    Term index = site.iota(size, 0).strided(0, sizes(), getStrides(), offset);
    total = scatter(flat, index.reshape(countOf(index)), axis, size);
  }
  builder.replaceOp(*this, total);
}

} // namespace mlir::ssm
