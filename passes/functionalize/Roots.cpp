#include "passes/functionalize/Roots.h"

namespace mlir::ssm {
namespace {

/// An alias that shares its operand's memory but not its gradient path.
bool cutsPath(Operation *op) { return isa_and_present<DetachOp, RebindOp>(op); }

Value climb(Value tensor, function_ref<bool(Operation *)> passes) {
  while (passes(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

Value pathOwnerOf(Value tensor) {
  return climb(tensor, [](Operation *op) { return isAlias(op) && !cutsPath(op); });
}

/// Whether elements of this view may share memory, so that a write must scatter them by position.
bool needsPositions(Operation *op) {
  auto arrange = dyn_cast_if_present<ArrangeOp>(op);
  return isa_and_present<StridedOp>(op) || (arrange && arrange.broadcasts());
}

Term flags(Term like, bool value) {
  return like.site.constant(like.shape(), like.site.builder->getI1Type(), value);
}

/// `base`, with those elements of `values` that `mask` names written through `view`.
Term writeByPosition(Operation *view, Term base, Term values, Term mask) {
  Term places = base.site.iota(countOf(base), 0).reshape(base.shape());
  places = base.site.remake(view, places, values.shape(), places.element());
  return overwrite(base.reshape(countOf(base)), values.reshape(countOf(values)),
                   select(mask, places, -1).reshape(countOf(values)), 0)
      .reshape(base.shape());
}

/// Converts a mask of written elements from the result of `alias` to its operand.
Term maskBefore(Operation *alias, Term base, Term mask) {
  if (needsPositions(alias))
    return writeByPosition(alias, flags(base, false), mask, mask);
  if (isa<Reindexing>(alias))
    return base.site(cast<Aliasing>(alias).writeBack(flags(base, false), mask));
  if (isa<AsRealOp>(alias))
    return mask.max(base.rank());
  return isa<AsComplexOp>(alias) ? mask.spread(mask.rank(), base.shape()) : mask;
}

/// Where each element of a port lies, in row-major order, counted from `origin` of the storage.
Term placesOf(const Port &port, Extent origin, OpSite site) {
  Term places = site.iota(port.span(), 0);
  places = places + places.likeRuntime(port.offset - origin);
  if (!port.shape.empty())
    places = places.strided(0, port.shape, port.strides);
  return places.reshape(countOf(port.shape));
}

bool mayOverlapItself(const Port &port) {
  Axes order = allAxes(port.shape.size());
  llvm::sort(order,
             [&](int64_t a, int64_t b) { return port.strides[a].hint() < port.strides[b].hint(); });
  Extent reach = 0;
  for (int64_t axis : order) {
    if (port.shape[axis] > 1 && port.strides[axis] <= reach)
      return true;
    reach += (port.shape[axis] - 1) * port.strides[axis];
  }
  return false;
}

/// What the input `reader`, which held `old`, holds once the input `writer` holds `written`.
Term afterWrite(Term old, const Port &reader, Term written, const Port &writer) {
  // For each place in the writer's span, one more than the number of its element there, or zero.
  Term numbers = old.site.iota(countOf(written), 0) + 1;
  Term owners = scatter(numbers, placesOf(writer, writer.offset, old.site), 0, writer.span());
  Term owner = gather(owners, placesOf(reader, writer.offset, old.site), 0) - 1;
  Term seen = gather(written.reshape(countOf(written)), owner, 0);
  return select((owner >= 0).reshape(old.shape()), seen.reshape(old.shape()), old);
}

} // namespace

bool isAlias(Operation *op) { return isa_and_present<Aliasing, WatchOp>(op) || cutsPath(op); }

Value rootOf(Value tensor) { return climb(tensor, isAlias); }

Roots::Roots(func::FuncOp function, OpBuilder &builder, Activity &activity, Patches &patches)
    : function(function), builder(builder), activity(activity), patches(patches) {
  for (Value argument : function.getArguments())
    held[argument] = argument;
}

/// The elements of `value`, with the gradient path of `path` if that has one.
Term Roots::onPath(Term value, Value path) {
  if (activity.has(path))
    return apply<GraftOp>(value, path);
  return activity.has(value) ? detach(value) : value;
}

Value Roots::read(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!isAlias(op))
    return held.at(tensor);
  OpSite site(builder, op->getLoc());
  if (auto watch = dyn_cast<WatchOp>(op)) {
    Value mark = markOf(watch);
    bool current = marks[op].memory == held.at(rootOf(tensor));
    return current ? mark : onPath(site(read(watch.getSource())), mark);
  }
  Term base = site(read(op->getOperand(0)));
  if (!cutsPath(op))
    return site.remake(op, base, shapeOf(tensor), elementOf(tensor));
  return onPath(base, paths.lookup(tensor));
}

/// As in autograd, a tracked write starts a new history and so needs a new mark. Other writes do
/// not.
Value Roots::markOf(WatchOp op) {
  unsigned history = histories.lookup(pathOwnerOf(op));
  if (auto known = marks.find(op); known != marks.end() && known->second.history == history)
    return known->second.value;
  Value mark = apply<CopyOp>(OpSite(builder, op.getLoc())(read(op.getSource())));
  activity.add(mark);
  allMarks.push_back(mark);
  marks[op] = {mark, held.at(rootOf(op)), history};
  return mark;
}

void Roots::eraseMarks() {
  for (Value mark : allMarks)
    mark.replaceAllUsesWith(mark.getDefiningOp()->getOperand(0));
}

LogicalResult Roots::write(Value tensor, Term value) {
  Value below = climb(tensor, [](Operation *op) { return isAlias(op) && !needsPositions(op); });
  bool masked = needsPositions(below.getDefiningOp());
  return write(tensor, Write{value, masked ? flags(value, true) : Term()});
}

LogicalResult Roots::write(Value tensor, Write change) {
  Operation *op = tensor.getDefiningOp();
  if (!isAlias(op))
    return writeRoot(tensor, change);
  OpSite site = change.value.site;
  Term base = site(read(op->getOperand(0))), updated = change.value;
  if (cutsPath(op)) {
    paths[tensor] = change.value;
    histories[tensor] += std::exchange(change.tracked, false);
    updated = onPath(change.value, base);
  } else if (needsPositions(op)) {
    updated = writeByPosition(op, base, change.value, change.mask);
  } else if (auto view = dyn_cast<Aliasing>(op)) {
    updated = site(view.writeBack(base, change.value));
  }
  if (auto slice = dyn_cast<SliceOp>(op); slice && isa<BlockArgument>(rootOf(tensor))) {
    Term steps = site.iota(slice.count(), 0);
    Term positions = steps.likeRuntime(slice.first()) + steps * double(slice.stride());
    patches.note(updated, {base, positions, change.value, slice.getAxis()});
  }
  Term mask = change.mask ? maskBefore(op, base, change.mask) : Term();
  return write(op->getOperand(0), Write{updated, mask, change.tracked});
}

LogicalResult Roots::writeRoot(Value root, const Write &change) {
  held[root] = change.value;
  histories[root] += change.tracked;
  written.insert(root);
  auto argument = dyn_cast<BlockArgument>(root);
  if (!argument || argument.getOwner() != &function.front())
    return success();

  OpSite site = change.value.site;
  Port port = argumentPort(argument);
  if (mayOverlapItself(port))
    return refuse(site.location, "cannot write to " + port.name + ", whose elements share memory",
                  "clone() it first");
  for (BlockArgument other : function.getArguments()) {
    Port theirs = argumentPort(other);
    if (other == argument || port.storage < 0 || port.storage != theirs.storage)
      continue;
    if (elementOf(other) != elementOf(root))
      return refuse(site.location,
                    "cannot write to " + port.name + ", which shares memory with " + theirs.name +
                        " but has another dtype",
                    "give each of them memory of its own, with clone()");
    Term old = site(held[other]), seen = afterWrite(old, theirs, change.value, port);
    bool related = change.tracked && port.family >= 0 && port.family == theirs.family;
    held[other] = related ? seen : onPath(seen, old);
    histories[other] += related;
    written.insert(other);
  }
  return success();
}

} // namespace mlir::ssm
