// The functions of Term.h that build the ops of ops/index/Ops.td.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// One index for each element of a tensor that is like `x`, but for its size along `axis`.
Term onEveryLine(Term index, Term x, int64_t axis) {
  return index.rank() == 1 ? index.arrange(axis, resized(x.shape(), axis, index.size(0))) : index;
}

Term lastRepeatBySorting(Term positions) {
  Extent count = positions.size(0);
  // The sort is stable, so in reverse each run of equal positions starts with the last of them.
  Term order = argsort(positions, 0, /*descending=*/false, count).flip(0);
  Term sorted = gather(positions, order, 0), steps = positions.site.iota(count, 0);
  Term runStart = runningMaximum(select(equal(sorted, gather(sorted, steps - 1, 0)), 0, steps), 0);
  return scatter(gather(order, runStart, 0), order, 0, count);
}

} // namespace

Term gather(Term source, Term index, int64_t axis) {
  return source.site.infer<GatherOp>(onEveryLine(index, source, axis), source, axis);
}

Term scatter(Term source, Term index, int64_t axis, Extent size, Combine combine) {
  Term wide = source.widened();
  return source.site
      .make<ScatterOp>(resized(source.shape(), axis, size), wide.element(),
                       onEveryLine(index, source, axis), wide, axis, combine)
      .to(source.element());
}

static Term cumulative(Term source, int64_t axis, Combine combine) {
  if (source.size(axis) == 1)
    return source;
  return source.site.infer<CumulativeOp>(source.widened(), axis, combine).to(source.element());
}

Term cumulativeSum(Term source, int64_t axis) { return cumulative(source, axis, Combine::Sum); }
Term cumulativeProduct(Term source, int64_t axis) {
  return cumulative(source, axis, Combine::Product);
}
Term runningMaximum(Term source, int64_t axis) { return cumulative(source, axis, Combine::Max); }

Term sumSinceFlag(Term x, Term flags, int64_t axis) {
  Term sums = cumulativeSum(x, axis), place = x.site.iota(x.shape(), axis);
  Term afterLast = runningMaximum(select(flags, place + 1, 0), axis);
  return sums - gather(sums, gather(afterLast, place - 1, axis) - 1, axis);
}

Term nanAfterFailure(Term holds, int64_t axis, Type element) {
  Term place = holds.site.iota(holds.shape(), axis);
  Term first = select(holds, place.likeRuntime(place.size(axis)), place).min(axis);
  return select(place < first.spread(axis, place.shape()),
                holds.site.constant(holds.shape(), element, 0), NAN);
}

Term argsort(Term source, int64_t axis, bool descending, Extent count) {
  return source.site.make<ArgsortOp>(resized(source.shape(), axis, count),
                                     source.site.builder->getI64Type(), source.widened(), axis,
                                     descending);
}

Term argmax(Term source, int64_t axis, bool smallest, bool unique) {
  if (source.size(axis) == 1 && !unique)
    return source.site.constant(without(source.shape(), axis), source.site.builder->getI64Type(),
                                0);
  return source.site.infer<ArgmaxOp>(source.widened(), axis, smallest, unique);
}

Term lastOccurrence(Term index, int64_t axis, Extent size) {
  int64_t own = index.rank() == 1 ? 0 : axis;
  return scatter(index.site.iota(index.shape(), own), index, own, size, Combine::Max);
}

Term lastMatch(Term wanted, Term positions) {
  Shape pairs{wanted.size(0), positions.size(0)};
  Term same = equal(wanted.arrange(0, pairs), positions.arrange(1, pairs));
  return select(same, wanted.site.iota(pairs, 1), -1).max(1);
}

Term lastRepeat(Term positions, Extent size) {
  // A table with an entry for each slice of the axis is the cheapest way, if it stays in cache or
  // is not much longer than the positions.
  constexpr int64_t smallTable = 1 << 16, entriesPerSortedPosition = 64, mostComparedInPairs = 128;
  int64_t count = positions.size(0).hint();
  if (size.hint() <= std::max(smallTable, entriesPerSortedPosition * count))
    return gather(lastOccurrence(positions, 0, size), positions, 0);
  return count <= mostComparedInPairs ? lastMatch(positions, positions)
                                      : lastRepeatBySorting(positions);
}

Term overwrite(Term base, Term values, Term index, int64_t axis) {
  Term last = lastOccurrence(index, axis, base.size(axis));
  return select(onEveryLine(last >= 0, base, axis), gather(values, last, axis), base);
}

Term overlapAdd(Term x, int64_t axis, ArrayRef<Extent> strides, Extent offset, Extent size) {
  return x.site.make<OverlapAddOp>(replaced(x.shape(), axis, int64_t(strides.size()), size),
                                   x.element(), x, axis, strides, offset);
}

} // namespace mlir::ssm
