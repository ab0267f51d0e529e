// Composes views, and moves slices toward the data that they read.

#include "dialect/ops/Canonical.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

Value viewOfConstant(Reindexing op, OpSite site) {
  auto constant = op->getOperand(0).getDefiningOp<ConstantOp>();
  return constant ? refill(constant, shapeOf(op->getResult(0)), site) : Value();
}

Value simplifyArrange(ArrangeOp op, OpSite site) {
  if (auto inner = op.getSource().getDefiningOp<ArrangeOp>())
    return site(inner.getSource()).arrange(picked(op.getAxes(), inner.getAxes()), shapeOf(op));
  if (auto inner = op.getSource().getDefiningOp<ReshapeOp>(); inner && op.keepsOrder())
    return site(inner.getSource()).reshape(shapeOf(op));
  return {};
}

Value simplifyReshape(ReshapeOp op, OpSite site) {
  Term source = site(op.getSource());
  auto arranged = source.getDefiningOp<ArrangeOp>();
  if (source.getDefiningOp<ReshapeOp>() || (arranged && arranged.keepsOrder()))
    return site(source.getDefiningOp()->getOperand(0)).reshape(shapeOf(op));

  // A reshape is an arrange if it splits and merges only dimensions along which the data is
  // repeated.
  Value data = arranged ? arranged.getSource() : op.getSource();
  Axes from = arranged ? Axes(arranged.getAxes()) : allAxes(source.rank());
  Axes axes(from.size(), -1);
  for (const ReshapeOp::Span &span : op.spans())
    for (auto [axis, old] : llvm::zip_equal(axes, from))
      if (llvm::is_contained(span.source, old)) {
        if (span.source.size() > 1 || span.result.size() > 1)
          return {};
        axis = span.result[0];
      }
  return site(data).arrange(axes, shapeOf(op));
}

/// split(x y)  ->  split(x) split(y), where both are broadcast. A batched product of columns by
/// rows has the first form, which hides that it is an outer product.
Value splitBeforeOuterProduct(ReshapeOp op, OpSite site) {
  auto rounded = op.getSource().getDefiningOp<ConvertOp>();
  auto product = (rounded ? rounded.getA() : op.getSource()).getDefiningOp<MulOp>();
  auto isBroadcast = [](Value x) {
    return x.getDefiningOp<ArrangeOp>() && x.getDefiningOp<ArrangeOp>().broadcasts();
  };
  SmallVector<ReshapeOp::Span> spans = op.spans();
  if (!product || !product->hasOneUse() || !op.getSource().hasOneUse() ||
      !llvm::all_of(product.getOperands(), isBroadcast) ||
      llvm::any_of(spans, [](const ReshapeOp::Span &span) { return span.source.size() > 1; }))
    return {};
  auto split = [&](Value factor) {
    auto arranged = factor.getDefiningOp<ArrangeOp>();
    Shape sizes;
    Axes axes;
    for (int64_t axis : arranged.getAxes())
      for (const ReshapeOp::Span &span : spans)
        if (span.source[0] == axis) {
          sizes.append(picked(shapeOf(op), span.result));
          axes.append(span.result);
        }
    return site(arranged.getSource()).reshape(sizes).arrange(axes, shapeOf(op));
  };
  site.location = product.getLoc();
  Term first = split(product.getA());
  return (first * split(product.getB())).to(elementOf(op));
}

/// A reshape that only merges dimensions, as the sizes that make up each dimension of its result.
struct Merge {
  static std::optional<Merge> of(Value value) {
    auto op = value.getDefiningOp<ReshapeOp>();
    return op && op.merges() ? std::optional(Merge{op.factors()}) : std::nullopt;
  }

  /// The dimensions before the merge that make up these.
  Axes axesOf(ArrayRef<int64_t> merged) const {
    Axes axes;
    for (int64_t axis : merged) {
      int64_t first = 0;
      for (const Shape &sizes : ArrayRef(factors).take_front(axis))
        first += int64_t(sizes.size());
      llvm::append_range(axes, llvm::seq<int64_t>(first, first + int64_t(factors[axis].size())));
    }
    return axes;
  }
  Shape shape() const {
    Shape all;
    for (const Shape &sizes : factors)
      all.append(sizes);
    return all;
  }

  SmallVector<Shape> factors;
};

/// sum(merge(x))  ->  merge(sum(x)), so that a norm over heads is one launch with its neighbours.
Value reduceBeforeMerge(Reduction op, OpSite site) {
  std::optional<Merge> merge = Merge::of(op->getOperand(0));
  if (!merge)
    return {};
  Value result = op->getResult(0);
  Axes axes = merge->axesOf(op.getAxes());
  Term totals = site.remake(op, site(op->getOperand(0)).reshape(merge->shape()),
                            without(merge->shape(), axes), elementOf(result));
  totals.getDefiningOp()->setAttr("axes", site.builder->getDenseI64ArrayAttr(axes));
  return totals.reshape(shapeOf(result));
}

/// broadcast(merge(x))  ->  merge(broadcast(x)), if the users can then move above the merge too.
Value broadcastBeforeMerge(ArrangeOp op, OpSite site) {
  std::optional<Merge> merge = Merge::of(op.getSource());
  if (!merge || !op.broadcasts() ||
      !llvm::all_of(op->getUsers(), llvm::IsaPred<Pointwise, ReshapeOp>))
    return {};
  Merge wide{llvm::map_to_vector(shapeOf(op), [](Extent size) { return Shape{size}; })};
  Axes kept;
  Shape own;
  for (auto [axis, sizes] : llvm::zip_equal(op.getAxes(), merge->factors))
    if (axis >= 0) {
      wide.factors[axis] = sizes;
      kept.push_back(axis);
      own.append(sizes);
    }
  return site(op.getSource())
      .reshape(own)
      .arrange(wide.axesOf(kept), wide.shape())
      .reshape(shapeOf(op));
}

/// table[merge(i)]  ->  merge(table[i]), so that a lookup has the axes of the ops that use its
/// rows.
Value gatherBeforeMerge(GatherOp op, OpSite site) {
  auto spread = op.getIndex().getDefiningOp<ArrangeOp>();
  std::optional<Merge> merge = spread ? Merge::of(spread.getSource()) : std::nullopt;
  int64_t axis = op.getAxis();
  if (!merge || countOf(spread.getSource()) != shapeOf(op)[axis] ||
      positionOf(spread.getAxes(), axis) < 0)
    return {};
  const Shape &sizes = merge->factors[positionOf(spread.getAxes(), axis)];
  Shape shape = replaced(shapeOf(op), axis, 1, sizes);
  Axes own = llvm::to_vector(llvm::seq(axis, axis + int64_t(sizes.size())));
  Term index = site(spread.getSource()).reshape(sizes).arrange(own, shape);
  Term table = site(op.getSource())
                   .spread(ArrayRef(own).drop_back(),
                           resized(shape, own.back(), shapeOf(op.getSource())[axis]));
  return site.infer<GatherOp>(index, table, own.back()).reshape(shapeOf(op));
}

/// [merge(x), merge(y)]  ->  merge([x, y]), so that the pieces are computed in their places.
Value joinBeforeMerge(ConcatOp op, OpSite site) {
  std::optional<Merge> merge = Merge::of(op.getOperand(0));
  auto isAlike = [&](Value piece) {
    std::optional<Merge> own = Merge::of(piece);
    return own && own->factors == merge->factors && piece.hasOneUse();
  };
  if (!merge || !llvm::all_of(op.getPieces(), isAlike))
    return {};
  auto unmerged = [&](Term piece) { return piece.reshape(merge->shape()); };
  return concat(llvm::map_to_vector(site(op.getPieces()), unmerged), merge->axesOf(op.getAxis())[0])
      .reshape(shapeOf(op));
}

/// Windows with no gap or overlap, such as those of a 1 x 1 convolution, are only a reshape.
Value simplifyStrided(StridedOp op, OpSite site) {
  if (op.getOffset() != 0 || countOf(op) != countOf(op.getSource()))
    return {};
  for (auto [size, stride, dense] :
       llvm::zip_equal(op.sizes(), op.getStrides(), denseStrides(op.sizes())))
    if (size > 1 && stride != dense)
      return {};
  return site(op.getSource()).reshape(shapeOf(op));
}

/// Whether `op` is one of several long slices of `whole` that overlap, as a filter's shifts of a
/// padded signal are. If one of them read the signal itself, that would be stored twice.
bool isShiftOfPadded(SliceOp op, ConcatOp whole) {
  auto isShift = [&](Operation *user) {
    auto other = dyn_cast<SliceOp>(user);
    return other && other.getType() == op.getType() && other.first() != op.first();
  };
  return 2 * countOf(op).hint() > countOf(whole).hint() &&
         llvm::any_of(whole.getPieces(), isZero) && llvm::any_of(whole->getUsers(), isShift);
}

Value simplifySlice(SliceOp op, OpSite site) {
  int64_t axis = op.getAxis(), step = op.stride();
  Extent start = op.first(), count = op.count();
  Value source = op.getSource();
  if (auto inner = source.getDefiningOp<SliceOp>(); inner && inner.getAxis() == op.getAxis())
    return site(inner.getSource())
        .slice(axis, inner.first() + start * inner.stride(), count, step * inner.stride());

  if (auto inner = source.getDefiningOp<ArrangeOp>()) {
    Term data = site(inner.getSource());
    if (int64_t own = positionOf(inner.getAxes(), axis); own >= 0)
      data = data.slice(own, start, count, step);
    return data.arrange(inner.getAxes(), shapeOf(op));
  }

  if (auto inner = source.getDefiningOp<ConcatOp>();
      inner && inner.getAxis() == op.getAxis() && !isShiftOfPadded(op, inner)) {
    auto [low, high] = std::minmax({start, start + (count - 1) * step});
    Extent begin = 0;
    for (Value piece : inner.getPieces()) {
      if (Extent end = begin + shapeOf(piece)[axis];
          high.hint() < end.hint() && canAssumeLess(begin - 1, low) && high < end)
        return site(piece).slice(axis, start - begin, count, step);
      begin += shapeOf(piece)[axis];
    }
    // A few elements of a large concat come from its pieces, so that the whole need not be made.
    if (step > 0 && 4 * count.hint() <= begin.hint())
      return concat(sliceInPieces(site(source), axis, start, count, step), axis);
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
    taken += countOf(user->getResult(0)).hint();
  }
  if (taken > countOf(op.getSource()).hint())
    return {};
  auto operands = llvm::map_to_vector(producer->getOperands(), [&](Value x) -> Value {
    return site.remake(op, x, shapeOf(op), elementOf(x));
  });
  return OpSite(*site.builder, producer.getLoc())
      .remake(producer, operands, shapeOf(op), elementOf(op));
}

/// A causal convolution is often written as a longer one, whose end is cut off.
Value convolveOnlySlice(SliceOp op, OpSite site) {
  auto whole = op.getSource().getDefiningOp<ShortConvOp>();
  if (!whole || !whole->hasOneUse() || whole.getAxis() != op.getAxis() || op.stride() != 1)
    return {};
  return OpSite(*site.builder, whole.getLoc())
      .make<ShortConvOp>(shapeOf(op), elementOf(op), whole.getSource(), whole.getTaps(),
                         op.getAxis(), whole.getOffset() + op.first(), whole.getDilation(),
                         whole.getAdjoint());
}

/// slice([x, y])  ->  [slice(x), slice(y)] across the axis of a concat that has no other use.
Value sliceBeforeJoining(SliceOp op, OpSite site) {
  auto whole = op.getSource().getDefiningOp<ConcatOp>();
  if (!whole || !whole->hasOneUse() || whole.getAxis() == op.getAxis())
    return {};
  auto sliced = [&](Term x) { return x.slice(op.getAxis(), op.first(), op.count(), op.stride()); };
  return concat(llvm::map_to_vector(site(whole.getPieces()), sliced), whole.getAxis());
}

/// [x[a:b], x[b:c]]  ->  x[a:c]. A complex value that is split and paired again has this form.
Value joinAdjacentSlices(ConcatOp op, OpSite site) {
  auto head = op.getOperand(0).getDefiningOp<SliceOp>();
  Extent next = head ? head.first() : Extent(0);
  for (Value piece : op.getPieces()) {
    auto slice = piece.getDefiningOp<SliceOp>();
    if (!slice || slice.getSource() != head.getSource() || slice.getAxis() != op.getAxis() ||
        slice.stride() != 1 || slice.first() != next)
      return {};
    next += slice.count();
  }
  return site(head.getSource()).slice(op.getAxis(), head.first(), next - head.first());
}

} // namespace

void addPatternsAfterDerivatives(RewritePatternSet &patterns) {
  addRules(patterns, gatherBeforeMerge);
}

const Family shapeFamily{.addCanonicalPatterns =
                             [](RewritePatternSet &patterns) {
                               addRules(patterns, viewOfConstant, simplifyArrange, simplifyReshape,
                                        splitBeforeOuterProduct, simplifyStrided, simplifySlice,
                                        sliceBeforeComputing, convolveOnlySlice, sliceBeforeJoining,
                                        joinAdjacentSlices, reduceBeforeMerge, broadcastBeforeMerge,
                                        joinBeforeMerge, cancelInverse<AsRealOp, AsComplexOp>,
                                        cancelInverse<AsComplexOp, AsRealOp>);
                             },
                         .attachInterfaces = streamShapes};

} // namespace mlir::ssm
