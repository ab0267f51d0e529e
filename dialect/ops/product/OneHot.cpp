// Products with a one-hot tensor become lookups and segmented sums, so that it is never formed.

#include "dialect/ops/product/OneHot.h"

namespace mlir::ssm {

static Axes joined(ArrayRef<int64_t> a, ArrayRef<int64_t> b, ArrayRef<int64_t> c = {}) {
  return llvm::to_vector_of<int64_t>(llvm::concat<const int64_t>(a, b, c));
}

/// Sums `terms` over the axes `summed`, separately for each index of the one-hot axis.
static Term sumByClass(OpSite site, const OneHot &hot, const Embedded &terms,
                       ArrayRef<Extent> space, ArrayRef<int64_t> summed, Type element) {
  Axes rows = hot.rows(), kept = without(allAxes(space.size()), summed);
  Axes batch = llvm::filter_to_vector(rows, [&](int64_t a) { return llvm::is_contained(kept, a); });
  Axes rest = llvm::filter_to_vector(
      kept, [&](int64_t a) { return a != hot.axis && !llvm::is_contained(batch, a); });
  auto axis = int64_t(batch.size()), count = int64_t(summed.size());
  Axes from = joined(batch, summed, rest);
  Term values = terms.arranged(site, from, picked(space, from)).to(element).merge(axis, count);
  Term places = hot.places(site, joined(batch, summed), space).merge(axis, count);
  Term sums =
      scatter(values, places.arrange(allAxes(axis + 1), values.shape()), axis, space[hot.axis]);
  return sums.arrange(positionsOf(kept, joined(batch, hot.axis, rest)), picked(space, kept));
}

std::optional<OneHot> OneHot::of(const Embedded &value, int64_t axis) {
  if (value.as<ConvertOp>() || value.as<DetachOp>())
    return of(value.operand(0), axis);
  if (value.as<SelectOp>() && !value.operand(0).variesAlong(axis))
    for (unsigned side : {1U, 2U})
      if (isZero(value.operand(3 - side).value))
        if (std::optional<OneHot> inner = of(value.operand(side), axis)) {
          inner->masks.emplace_back(value.operand(0), side == 1);
          return inner;
        }
  if (value.as<EqualOp>())
    for (unsigned side : {0U, 1U})
      if (value.operand(side).as<IotaOp>() && value.operand(side).variesAlong(axis) &&
          !value.operand(1 - side).variesAlong(axis))
        return OneHot{axis, value.operand(1 - side)};
  return std::nullopt;
}

Axes OneHot::rows() const {
  Axes axes(index.axes);
  for (const Embedded &mask : llvm::make_first_range(masks))
    axes.append(mask.axes);
  llvm::erase(axes, -1);
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  return axes;
}

Term OneHot::places(OpSite site, ArrayRef<int64_t> along, ArrayRef<Extent> space) const {
  Shape shape = picked(space, along);
  Term places = index.arranged(site, along, shape);
  for (const auto &[mask, keeps] : masks) {
    Term test = mask.arranged(site, along, shape);
    places = keeps ? select(test, places, -1) : select(test, -1, places);
  }
  return places;
}

Term OneHot::pick(OpSite site, const Embedded &source, ArrayRef<Extent> space) const {
  Axes indexed = rows();
  auto group = [&](bool ofSource, bool ofIndex) {
    return llvm::filter_to_vector(allAxes(space.size()), [&](int64_t a) {
      return a != axis && source.variesAlong(a) == ofSource &&
             llvm::is_contained(indexed, a) == ofIndex;
    });
  };
  Axes batch = group(true, true), own = group(false, true), rest = group(true, false);
  Axes from = joined(batch, axis, rest), onto = joined(batch, own, rest);
  auto along = int64_t(batch.size());
  Shape flat = resized(picked(space, from), along, countOf(picked(space, own)));
  Term where =
      places(site, joined(batch, own), space).reshape(ArrayRef(flat).take_front(along + 1));
  Term chosen = gather(source.arranged(site, from, picked(space, from)),
                       where.arrange(allAxes(along + 1), flat), along);
  return chosen.reshape(picked(space, onto))
      .arrange(llvm::map_to_vector(onto, [&](int64_t a) { return a - (a > axis); }),
               without(space, axis));
}

static LogicalResult raiseOneHotProduct(ContractOp op, PatternRewriter &rewriter) {
  Shape space = op.labelSizes();
  Axes summed = llvm::to_vector(llvm::seq<int64_t>(rankOf(op), int64_t(space.size())));
  for (unsigned side : {0U, 1U})
    for (int64_t label : op.labelsOf(side)) {
      std::optional<OneHot> hot = OneHot::of({op.getOperand(side), op.labelsOf(side)}, label);
      if (!hot)
        continue;
      Embedded other(op.getOperand(1 - side), op.labelsOf(1 - side));
      OpSite site(rewriter, op.getLoc());
      auto isShared = [&](int64_t a) { return llvm::is_contained(op.labelsOf(1 - side), a); };
      if (summed == Axes{label}) {
        rewriter.replaceOp(op, hot->pick(site, other, space).to(elementOf(op)));
        return success();
      }
      if (!isShared(label) && llvm::all_of(hot->rows(), isShared)) {
        emitRemark(op.getLoc()) << raisedRemark << "segmented sum into " << space[label].hint()
                                << " rows";
        rewriter.replaceOp(op, sumByClass(site, *hot, other, space, summed, elementOf(op)));
        return success();
      }
    }
  return rewriter.notifyMatchFailure(op, "no operand is one-hot");
}

/// reshape(one_hot(i))  ->  one_hot(reshape(i)), so that its product or sum can be raised.
static LogicalResult reshapeIndexInstead(ReshapeOp op, PatternRewriter &rewriter) {
  ArrayRef<Extent> from = shapeOf(op.getSource()), onto = shapeOf(op);
  for (const ReshapeOp::Span &span : op.spans()) {
    if (span.source.size() > 1 || span.result.size() > 1)
      continue;
    std::optional<OneHot> hot = OneHot::of(Embedded(op.getSource()), span.source[0]);
    // The canonical form would move a merge back after the pointwise ops, and the two would loop.
    if (!hot || op.merges())
      continue;
    OpSite site(rewriter, op.getLoc());
    int64_t axis = span.result[0];
    Term places = hot->places(site, without(allAxes(from.size()), hot->axis), from);
    places = places.to(rewriter.getI64Type()).reshape(without(onto, axis)).spread(axis, onto);
    rewriter.replaceOp(op, equal(places, site.iota(onto, axis)).to(elementOf(op)));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "does not keep the rows of a one-hot tensor");
}

static LogicalResult raiseOneHotCount(SumOp op, PatternRewriter &rewriter) {
  ArrayRef<Extent> space = shapeOf(op.getSource());
  for (int64_t axis : without(allAxes(space.size()), op.getAxes()))
    if (std::optional<OneHot> hot = OneHot::of(Embedded(op.getSource()), axis)) {
      OpSite site(rewriter, op.getLoc());
      Embedded one(site.constant({}, elementOf(op), 1));
      rewriter.replaceOp(op, sumByClass(site, *hot, one, space, op.getAxes(), elementOf(op)));
      return success();
    }
  return rewriter.notifyMatchFailure(op, "not a sum of one-hot rows");
}

void addOneHotPatterns(RewritePatternSet &patterns) {
  patterns.add(raiseOneHotProduct).add(raiseOneHotCount).add(reshapeIndexInstead);
}

} // namespace mlir::ssm
