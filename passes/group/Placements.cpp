#include "passes/group/Placements.h"

namespace mlir::ssm {
namespace {

constexpr size_t maxSlices = 4;

/// The users of `op`, if they are equal slices that tile an axis which only one operand has.
SmallVector<SliceOp> tilingSlices(ContractOp op) {
  SmallVector<SliceOp> slices;
  for (Operation *user : op->getUsers()) {
    if (!isa<SliceOp>(user))
      return {};
    slices.push_back(cast<SliceOp>(user));
  }
  if (slices.size() < 2 || slices.size() > maxSlices)
    return {};
  llvm::sort(slices, [](SliceOp a, SliceOp b) { return a.first().hint() < b.first().hint(); });
  int64_t axis = slices[0].getAxis();
  Extent count = slices[0].count();
  for (auto [place, slice] : llvm::enumerate(slices))
    if (slice.getAxis() != axis || slice.stride() != 1 || slice.count() != count ||
        slice.first() != int64_t(place) * count)
      return {};
  bool shared =
      llvm::is_contained(op.getLhsLabels(), axis) && llvm::is_contained(op.getRhsLabels(), axis);
  if (shared || count * int64_t(slices.size()) != shapeOf(op)[axis])
    return {};
  return slices;
}

/// Cuts `whole` into slices of these sizes along `axis`, and makes every user read through them.
SmallVector<SliceOp> splitResult(Value whole, int64_t axis, ArrayRef<Extent> sizes) {
  auto users = llvm::to_vector(llvm::SetVector<Operation *>(llvm::from_range, whole.getUsers()));
  OpBuilder builder(whole.getContext());
  builder.setInsertionPointAfterValue(whole);
  SmallVector<Term> pieces;
  for (Extent start = 0; Extent size : sizes)
    pieces.push_back(Term(whole, {builder, whole.getLoc()})
                         .slice(axis, std::exchange(start, start + size), size));
  auto slices =
      llvm::map_to_vector(pieces, [](Term piece) { return piece.getDefiningOp<SliceOp>(); });
  Value joined;
  for (Operation *user : users) {
    auto *same = llvm::find_if(slices, [&, own = dyn_cast<SliceOp>(user)](SliceOp piece) mutable {
      return own && own.getType() == piece.getType() && own.getAxis() == axis &&
             own.first() == piece.first() && (own.count() == 1 || own.stride() == 1);
    });
    if (same != slices.end()) {
      user->replaceAllUsesWith(*same);
      user->erase();
    } else {
      joined = joined ? joined : concat(pieces, axis);
      user->replaceUsesOfWith(whole, joined);
    }
  }
  return slices;
}

bool isMostOfFirstAxis(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  return slice && slice.getAxis() == 0 && slice.stride() == 1 &&
         (2 * slice.count().hint() > shapeOf(slice.getSource())[0].hint() ||
          slice.getSource().getDefiningOp<LoopOp>());
}

bool compatible(Value value, const Placement &held, const Placement &wanted) {
  if (held.destination && wanted.destination)
    return false;
  // A piece of a concat has the strides of the whole.
  auto clashes = [](const Placement &piece, const Placement &other) {
    return piece.destination && isa<ConcatOp>(piece.destination->getOwner()) && other.strides;
  };
  if (clashes(held, wanted) || clashes(wanted, held))
    return false;
  Axes axes = nonUnitAxes(shapeOf(value));
  return !held.strides || !wanted.strides ||
         picked(*held.strides, axes) == picked(*wanted.strides, axes);
}

} // namespace

Placements::Placements(func::FuncOp function, const Clusters &clusters, bool splitProducts) {
  for (BlockArgument argument : function.getArguments())
    placements[argument].strides = argumentPort(argument).strides;
  for (KernelLowering op : llvm::to_vector(function.getOps<KernelLowering>())) {
    FusionRules rules = op.fusionRules();
    if (!rules.pieceSizes.empty())
      slices[op] = splitResult(op->getResult(0), rules.pieceAxis, rules.pieceSizes);
    if (rules.rowMajorResult)
      for (Value result : op->getResults())
        placements[result].strides = denseStrides(shapeOf(result));
  }
  if (splitProducts)
    for (ContractOp product : function.getOps<ContractOp>())
      slices[product] = tilingSlices(product);

  auto ops = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    Port port = resultPort(function, result.getOperandNumber());
    require(result,
            {port.role == Role::Saved ? std::nullopt : std::optional(port.strides), &result});
  }
  for (Operation *op : llvm::reverse(ops))
    if (!clusters.isProducer(op))
      requireOperands(op);
}

bool Placements::isResultPiece(Value value) const {
  auto slice = value.getDefiningOp<SliceOp>();
  return slice && !piecesOf(slice.getSource().getDefiningOp()).empty();
}

void Placements::require(OpOperand &use, Placement wanted) {
  Value value = use.get();
  // A value that a kernel writes can be given any place.
  Operation *op = value.getDefiningOp();
  bool serves =
      op ? !isa<Reindexing, ConstantOp, IotaOp>(op) || isResultPiece(value) : !wanted.destination;
  // The operand of a row-major result that only reshapes it can be computed in that result's place.
  serves |= isAliasingReshape(op) && isa<func::ReturnOp>(use.getOwner()) &&
            wanted.strides == denseStrides(shapeOf(value));
  if (!serves || !compatible(value, placements.lookup(value), wanted)) {
    OpBuilder builder(use.getOwner());
    // One constant may pad the tensors of every layer, which must not all be begun at once.
    if (op && !isa<ConstantOp>(op))
      builder.setInsertionPointAfterValue(value);
    value = apply<CopyOp>(OpSite(builder, value.getLoc())(value));
    use.set(value);
  }
  Placement &placement = placements[value];
  if (wanted.destination)
    placement.destination = wanted.destination;
  if (wanted.strides)
    placement.strides = std::move(wanted.strides);
}

void Placements::requireOperands(Operation *op) {
  auto kernel = dyn_cast<KernelLowering>(op);
  FusionRules rules = kernel ? kernel.fusionRules() : FusionRules();
  for (OpOperand &operand : op->getOpOperands()) {
    unsigned number = operand.getOperandNumber();
    bool stored = number < rules.storedOperands || (isa<GatherOp>(op) && number == 1);
    if (isa<ConcatOp>(op)) {
      require(operand, {.destination = &operand});
    } else if (isa<LoopOp>(op)) {
      // Consecutive steps of a row-major value are row-major too.
      OpOperand *base = &operand;
      while (isMostOfFirstAxis(base->get()) && !isResultPiece(base->get()))
        base = &base->get().getDefiningOp()->getOpOperand(0);
      if (!isAliasingReshape(base->get().getDefiningOp()))
        require(*base, {.strides = denseStrides(shapeOf(base->get()))});
    } else if (isAliasingReshape(op)) {
      require(operand, {denseStrides(shapeOf(operand.get())),
                        placements.lookup(op->getResult(0)).destination});
    } else if (stored && rules.rowMajorOperands) {
      require(operand, {.strides = denseStrides(shapeOf(operand.get()))});
    } else if (stored) {
      // The kernel can read through linear views, so only the value behind them is stored.
      OpOperand *base = &operand;
      while (isLinearView(base->get().getDefiningOp()) && !isResultPiece(base->get()))
        base = &base->get().getDefiningOp()->getOpOperand(0);
      if (!isAliasingReshape(base->get().getDefiningOp()))
        require(*base, {});
    }
  }
}

} // namespace mlir::ssm
