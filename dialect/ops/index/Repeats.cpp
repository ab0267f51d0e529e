#include "dialect/ops/index/Repeats.h"

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// A table with an entry for each slice of the axis is the cheapest way, if it stays in cache or
/// is not much longer than the positions.
constexpr int64_t smallTable = 1 << 16, entriesPerSortedPosition = 64;
constexpr int64_t mostComparedInPairs = 128;

Term lastRepeatBySorting(Term positions) {
  int64_t count = positions.size(0);
  // The sort is stable, so in reverse each run of equal positions starts with the last of them.
  Term order = argsort(positions, 0, /*descending=*/false, count).flip(0);
  Term sorted = gather(positions, order, 0), steps = positions.site.iota(count, 0);
  Term runStart = runningMaximum(select(equal(sorted, gather(sorted, steps - 1, 0)), 0, steps), 0);
  return scatter(gather(order, runStart, 0), order, 0, count);
}

} // namespace

Term lastMatch(Term wanted, Term positions) {
  Shape pairs{wanted.size(0), positions.size(0)};
  Term same = equal(wanted.arrange(0, pairs), positions.arrange(1, pairs));
  return select(same, wanted.site.iota(pairs, 1), -1).max(1);
}

Term lastRepeat(Term positions, int64_t size) {
  int64_t count = positions.size(0);
  if (size <= std::max(smallTable, entriesPerSortedPosition * count))
    return gather(lastOccurrence(positions, 0, size), positions, 0);
  return count <= mostComparedInPairs ? lastMatch(positions, positions)
                                      : lastRepeatBySorting(positions);
}

} // namespace mlir::ssm
