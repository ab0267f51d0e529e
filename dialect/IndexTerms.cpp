// The functions of Term.h that build the ops of IndexOps.td.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// One index for each element of a tensor that is like `x`, but for its size along `axis`.
Term onEveryLine(Term index, Term x, int64_t axis) {
  return index.rank() == 1 ? index.arrange(axis, resized(x.shape(), axis, index.size(0))) : index;
}

/// Element t of windows with strides (hop, dilation) lies in few of them, so it can fetch its terms
/// itself, and no two threads meet. Null if that would waste more than it saves.
Term sumOverWindows(Term flat, int64_t axis, ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                    int64_t offset, int64_t size) {
  constexpr int64_t mostWaste = 8, mostUnrolled = 4;
  if (sizes.size() != 2 || llvm::is_contained(strides, 0))
    return {};
  auto termsWithTapsAlong = [&](int side) {
    return strides[side] == 1 ? llvm::divideCeilSigned(sizes[side], strides[1 - side])
                              : sizes[side];
  };
  int taps = termsWithTapsAlong(1) < termsWithTapsAlong(0), windows = 1 - taps;
  int64_t terms = termsWithTapsAlong(taps);
  if (terms * size > mostWaste * flat.size(axis))
    return {};

  Shape space{terms, size}, steps = denseStrides(sizes);
  Term term = flat.site.iota(space, 0), t = flat.site.iota(space, 1);
  auto number = [&](int64_t value) { return t.likeRuntime(double(value)); };
  Term hop = number(strides[windows]);
  t = t - number(offset);
  Term tap = strides[taps] == 1 ? t - (apply<QuotientOp>(t, hop) - term) * hop : term;
  Term start = t - tap * number(strides[taps]), window = apply<QuotientOp>(start, hop);
  Term exists = (t >= 0) & (start >= 0) & equal(window * hop, start) &
                (window < number(sizes[windows])) & (tap < number(sizes[taps]));
  Term index = select(exists, window * number(steps[windows]) + tap * number(steps[taps]), -1);

  if (terms <= mostUnrolled) {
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

Term gather(Term source, Term index, int64_t axis) {
  index = onEveryLine(index, source, axis);
  return source.site.make<GatherOp>(index.shape(), source.element(), index, source, uint64_t(axis));
}

Term scatter(Term source, Term index, int64_t axis, int64_t size, StringRef combine) {
  Term wide = source.to(accumulatorType(source.element()));
  return source.site
      .make<ScatterOp>(resized(source.shape(), axis, size), wide.element(),
                       onEveryLine(index, source, axis), wide, uint64_t(axis), combine)
      .to(source.element());
}

static Term scan(Term source, int64_t axis, bool largest) {
  if (source.size(axis) == 1)
    return source;
  Term wide = source.to(accumulatorType(source.element()));
  return source.site.make<ScanOp>(wide.shape(), wide.element(), wide, uint64_t(axis), largest)
      .to(source.element());
}

Term cumulativeSum(Term source, int64_t axis) { return scan(source, axis, false); }
Term runningMaximum(Term source, int64_t axis) { return scan(source, axis, true); }

Term argsort(Term source, int64_t axis, bool descending) {
  return source.site.make<ArgsortOp>(source.shape(), source.site.builder->getI64Type(),
                                     source.to(accumulatorType(source.element())), uint64_t(axis),
                                     descending);
}

Term argmax(Term source, int64_t axis, bool smallest, bool unique) {
  Shape shape = without(source.shape(), axis);
  Type index = source.site.builder->getI64Type();
  if (source.size(axis) == 1 && !unique)
    return source.site.constant(shape, index, 0);
  return source.site.make<ArgmaxOp>(shape, index, source.to(accumulatorType(source.element())),
                                    uint64_t(axis), smallest, unique);
}

Term lastNaming(Term index, int64_t axis, int64_t size) {
  int64_t own = index.rank() == 1 ? 0 : axis;
  return scatter(index.site.iota(index.shape(), own), index, own, size, "Max");
}

Term overwrite(Term base, Term values, Term index, int64_t axis) {
  Term last = lastNaming(index, axis, base.size(axis));
  return select(onEveryLine(last >= 0, base, axis), gather(values, last, axis), base);
}

Term overlapAdd(Term x, int64_t axis, ArrayRef<int64_t> strides, int64_t offset, int64_t size) {
  ArrayRef<int64_t> sizes = x.shape().slice(axis, strides.size());
  Term flat = x.merge(axis, int64_t(strides.size()));
  if (Term total = sumOverWindows(flat, axis, sizes, strides, offset, size))
    return total;
  Term index = x.site.iota(size, 0).strided(0, sizes, strides, offset);
  return scatter(flat, index.reshape(countOf(index)), axis, size);
}

} // namespace mlir::ssm
