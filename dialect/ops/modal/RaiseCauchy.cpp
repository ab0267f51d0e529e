#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

/// A thread keeps this many complex sums in registers. Further numerators are treated as a batch.
constexpr int64_t mostGroups = 9;

/// Finds a factor a / (z - w), replaces it by a, and returns z - w.
FailureOr<Embedded> takeDivisor(SmallVector<Embedded> &factors) {
  auto *quotient = llvm::find_if(factors, [](const Embedded &factor) {
    return factor.as<DivOp>() && factor.operand(1).as<SubOp>();
  });
  if (quotient == factors.end())
    return failure();
  Embedded divisor = quotient->operand(1);
  *quotient = quotient->operand(0);
  return divisor;
}

/// Joins `pieces`, which have size one along `axes`, in row-major order along those. A slice of
/// the whole that takes one piece then folds to it, and so can join the kernel that makes it.
Term tile(ArrayRef<Term> pieces, ArrayRef<int64_t> axes, ArrayRef<Extent> shape) {
  if (axes.empty())
    return pieces[0];
  SmallVector<Term> blocks;
  for (size_t each = pieces.size() / shape[axes[0]]; !pieces.empty();
       pieces = pieces.drop_front(each))
    blocks.push_back(tile(pieces.take_front(each), axes.drop_front(), shape));
  return concat(blocks, axes[0]);
}

/// The inverse of `tile`.
SmallVector<Term> untile(Term whole, ArrayRef<int64_t> axes) {
  if (axes.empty())
    return {whole};
  SmallVector<Term> pieces;
  for (int64_t index : llvm::seq<int64_t>(whole.size(axes[0])))
    pieces.append(untile(whole.slice(axes[0], index, 1), axes.drop_front()));
  return pieces;
}

} // namespace

/// sum_n v[g, n] / (z[l] - w[n])  ->  cauchy(v, z, w)
LogicalResult raiseCauchy(SumOfProducts sum, PatternRewriter &rewriter) {
  auto &[op, factors, space, summed] = sum;
  FailureOr<Embedded> divisor = takeDivisor(factors);
  if (failed(divisor) || !isComplex(divisor->value))
    return rewriter.notifyMatchFailure(op, "no factor divides by a complex difference");
  bool swapped = divisor->operand(0).variesAlong(summed);
  Embedded z = divisor->operand(swapped), w = divisor->operand(!swapped);
  if (z.variesAlong(summed) || !w.variesAlong(summed))
    return rewriter.notifyMatchFailure(op, "not exactly one side of the difference is summed over");

  int64_t targets = -1, groups = 1;
  Axes groupAxes, rows;
  for (int64_t axis : llvm::reverse(without(allAxes(space.size()), summed))) {
    bool ofSources = w.variesAlong(axis) || anyVariesAlong(factors, axis);
    if (targets < 0 && z.variesAlong(axis) && !ofSources) {
      targets = axis;
    } else if (!z.variesAlong(axis) && !w.variesAlong(axis)) {
      bool fits = numberOrMost(space[axis]) <= mostGroups / groups;
      groups *= fits ? int64_t(space[axis]) : 1;
      (fits ? groupAxes : rows).push_back(axis);
    } else {
      rows.push_back(axis);
    }
  }
  if (targets < 0)
    return rewriter.notifyMatchFailure(op, "no axis belongs to the targets alone");
  std::reverse(rows.begin(), rows.end());
  std::reverse(groupAxes.begin(), groupAxes.end());

  OpSite site(rewriter, raisedLocation(op, CauchyOp::getOperationName()));
  auto over = [&](const Embedded &x, ArrayRef<int64_t> first, int64_t last) {
    Axes from(first);
    from.append(rows);
    from.push_back(last);
    return x.arranged(site, from, sum.sizesOf(from));
  };
  Term v = over(factors[0], groupAxes, summed);
  for (const Embedded &factor : llvm::drop_begin(factors))
    v = v * over(factor, groupAxes, summed);
  Term at = over(z, {}, targets), poles = over(w, {}, summed);
  SmallVector<Term> numerators = untile(swapped ? -v : v, allAxes(groupAxes.size()));
  for (Term &numerator : numerators)
    numerator = numerator.reshape(poles.shape());
  Term planes = toPlanes(numerators), points = toPlanes(at);
  SmallVector<Term> sums = fromPlanes(site.infer<CauchyOp>(planes, points, toPlanes(poles)));

  rows.push_back(targets);
  ArrayRef<Extent> shape = shapeOf(op->getResult(0));
  Shape pieceShape(shape);
  Axes tiled = sum.resultAxes(groupAxes);
  for (int64_t axis : tiled)
    pieceShape[axis] = 1;
  for (Term &piece : sums)
    piece = piece.arrange(sum.resultAxes(rows), pieceShape);
  emitRemark(op->getLoc()) << raisedRemark << "Cauchy sum of " << space[summed].hint()
                           << " poles at " << space[targets].hint() << " points, for " << groups
                           << " numerators at once";
  rewriter.replaceOp(op, tile(sums, tiled, shape));
  return success();
}

} // namespace mlir::ssm
