#include "passes/fuse/Pins.h"

#include "dialect/core/Port.h"
#include "dialect/ops/recurrence/Mlstm.h"

namespace mlir::ssm {
namespace {

constexpr size_t mostSlices = 4;

/// The users of `op`, if they are equal slices that tile an axis which only one operand has.
SmallVector<SliceOp> tilingSlices(ContractOp op) {
  SmallVector<SliceOp> slices;
  for (Operation *user : op->getUsers()) {
    if (!isa<SliceOp>(user))
      return {};
    slices.push_back(cast<SliceOp>(user));
  }
  if (slices.size() < 2 || slices.size() > mostSlices)
    return {};
  llvm::sort(slices, [](SliceOp a, SliceOp b) { return a.first() < b.first(); });
  auto axis = int64_t(slices[0].getAxis());
  int64_t count = slices[0].count();
  for (auto [place, slice] : llvm::enumerate(slices))
    if (int64_t(slice.getAxis()) != axis || slice.stride() != 1 || slice.count() != count ||
        slice.first() != int64_t(place) * count)
      return {};
  bool shared =
      llvm::is_contained(op.getLhsLabels(), axis) && llvm::is_contained(op.getRhsLabels(), axis);
  if (shared || count * int64_t(slices.size()) != shapeOf(op)[axis])
    return {};
  return slices;
}

/// Slices of `whole` with these sizes along `axis`. Every user is made to read through them.
SmallVector<SliceOp> piecesOf(Value whole, int64_t axis, ArrayRef<int64_t> sizes) {
  auto users = llvm::to_vector(llvm::SetVector<Operation *>(llvm::from_range, whole.getUsers()));
  OpBuilder builder(whole.getContext());
  builder.setInsertionPointAfterValue(whole);
  SmallVector<Term> pieces;
  for (int64_t start = 0; int64_t size : sizes)
    pieces.push_back(Term(whole, {builder, whole.getLoc()})
                         .slice(axis, std::exchange(start, start + size), size));
  auto slices =
      llvm::map_to_vector(pieces, [](Term piece) { return piece.getDefiningOp<SliceOp>(); });
  Value joined;
  for (Operation *user : users) {
    auto *same = llvm::find_if(slices, [&, own = dyn_cast<SliceOp>(user)](SliceOp piece) mutable {
      return own && own.getType() == piece.getType() && int64_t(own.getAxis()) == axis &&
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

bool sameLayout(Value value, ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  return llvm::all_of(allAxes(rankOf(value)), [&](int64_t axis) {
    return shapeOf(value)[axis] == 1 || a[axis] == b[axis];
  });
}

bool compatible(Value value, const Pin &held, const Pin &wanted) {
  if (held.home && wanted.home)
    return false;
  // A piece of a concat has the strides of the whole.
  auto clashes = [](const Pin &piece, const Pin &other) {
    return piece.home && isa<ConcatOp>(piece.home->getOwner()) && other.strides;
  };
  if (clashes(held, wanted) || clashes(wanted, held))
    return false;
  return !held.strides || !wanted.strides || sameLayout(value, *held.strides, *wanted.strides);
}

bool isOnWholeBuffers(Operation *op) { return isa<RfftOp, IrfftOp, FftOp, ExchangeOp>(op); }

} // namespace

bool isLinearView(Operation *op) {
  auto view = dyn_cast_if_present<Reindexing>(op);
  return view && view.sourceIndex();
}

Pins::Pins(func::FuncOp function, const SavedStrides &saved, const Searches &searches,
           bool splitProducts)
    : searches(searches) {
  for (BlockArgument argument : function.getArguments()) {
    Port port = argumentPort(function, argument.getArgNumber());
    auto left = port.role == Role::Saved ? saved.find(port.name) : saved.end();
    pins[argument].strides = left == saved.end() ? port.strides : left->second;
  }
  for (CauchyOp op : llvm::to_vector(function.getOps<CauchyOp>()))
    slices[op] = piecesOf(op, 0, Shape(shapeOf(op)[0], 1));
  for (MlstmReadOp op : llvm::to_vector(function.getOps<MlstmReadOp>()))
    if (int64_t sums = countSums(op.getKeys(), op.getReverse()); sums > 0)
      slices[op] = piecesOf(op, 3, resized(Shape(1 + sums, 1), 0, op.sizes().width));
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
  for (Operation *op : ops) {
    if (isOnWholeBuffers(op) || isa<MlstmStatesOp>(op))
      pins[op->getResult(0)].strides = denseStrides(shapeOf(op->getResult(0)));
    if (auto product = dyn_cast<ContractOp>(op); product && splitProducts)
      slices[op] = tilingSlices(product);
  }

  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    Port port = resultPort(function, result.getOperandNumber());
    claim(result, {port.role == Role::Saved ? std::nullopt : std::optional(port.strides), &result});
  }
  for (Operation *op : llvm::reverse(ops))
    if (!searches.holds(op))
      claimOperands(op);
}

const Pin *Pins::find(Value value) const {
  auto found = pins.find(value);
  return found == pins.end() ? nullptr : &found->second;
}

ArrayRef<SliceOp> Pins::slicesOf(Operation *op) const {
  auto found = slices.find(op);
  return found == slices.end() ? ArrayRef<SliceOp>() : found->second;
}

bool Pins::isSliceOfProduct(Value value) const {
  auto slice = value.getDefiningOp<SliceOp>();
  return slice && slice.getSource().getDefiningOp() &&
         !slicesOf(slice.getSource().getDefiningOp()).empty();
}

/// Whether a kernel writes `value`, so that it can be put anywhere.
bool Pins::isComputed(Value value) const {
  Operation *op = value.getDefiningOp();
  return op && (!isa<Reindexing, ConstantOp, IotaOp>(op) || isSliceOfProduct(value));
}

void Pins::claim(OpOperand &use, Pin wanted) {
  Value value = use.get();
  const Pin *held = find(value);
  bool serves = isComputed(value) || (isa<BlockArgument>(value) && !wanted.home);
  if (!serves || (held && !compatible(value, *held, wanted))) {
    OpBuilder builder(use.getOwner());
    if (value.getDefiningOp())
      builder.setInsertionPointAfterValue(value);
    value = apply<CopyOp>(OpSite(builder, value.getLoc())(value));
    use.set(value);
  }
  Pin &pin = pins[value];
  if (wanted.home)
    pin.home = wanted.home;
  if (wanted.strides)
    pin.strides = std::move(wanted.strides);
}

void Pins::claimOperands(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (isa<ConcatOp>(op)) {
      claim(operand, {.home = &operand});
    } else if (isOnWholeBuffers(op) || isRenaming(op)) {
      claim(operand, {.strides = denseStrides(shapeOf(operand.get()))});
    } else if (isa<ContractOp>(op) || (isa<GatherOp>(op) && operand.getOperandNumber() == 1) ||
               (isa<MlstmStatesOp, MlstmReadOp>(op) && rankOf(operand.get()) > 3)) {
      // These are read many times over, or in any order, so they are not computed on the way.
      OpOperand *base = &operand;
      while (isLinearView(base->get().getDefiningOp()) && !isSliceOfProduct(base->get()))
        base = &base->get().getDefiningOp()->getOpOperand(0);
      if (!isRenaming(base->get().getDefiningOp()))
        claim(*base, {});
    }
  }
}

} // namespace mlir::ssm
