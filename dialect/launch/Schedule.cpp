#include "dialect/launch/Schedule.h"

namespace mlir::ssm {
namespace {

/// The op whose kernel gives `member`, as its result or as a piece of it.
KernelLowering anchorOf(Value member) {
  auto piece = member.getDefiningOp<SliceOp>();
  return (piece ? Value(piece.getSource()) : member).getDefiningOp<KernelLowering>();
}

Group readGroup(GroupOp op) {
  Group group{.condition = op.getCondition(),
              .space = Shape(op.getSpace()),
              .reduced = Axes(op.getReduced().value_or(ArrayRef<int64_t>())),
              .phases = unsigned(op.getPhases())};
  if (std::optional<ArrayRef<int64_t>> order = op.getOrder())
    group.order = Axes(*order);
  for (MemberOp member : op.getOps<MemberOp>())
    group.members[member.getValue()] = {
        member.getIndex(), member.getOperandIndex().value_or(AffineMap()),
        unsigned(member.getPhase()), member.getPerRow(), member.getStored()};
  group.anchor = anchorOf(group.members.front().first);
  return group;
}

void writeGroup(OpBuilder builder, const Group &group) {
  auto op =
      GroupOp::create(builder, group.members.front().first.getLoc(), group.space,
                      group.reduced.empty() ? nullptr : builder.getDenseI64ArrayAttr(group.reduced),
                      group.order ? builder.getDenseI64ArrayAttr(*group.order) : nullptr,
                      group.condition, group.phases);
  builder.createBlock(&op.getMembers());
  for (const auto &[value, member] : group.members)
    MemberOp::create(builder, value.getLoc(), value, member.index,
                     member.operandIndex ? AffineMapAttr::get(member.operandIndex) : nullptr,
                     member.phase, member.perRow, member.stored);
}

} // namespace

Schedule::Schedule(func::FuncOp function) : function(function) {
  for (BlockArgument argument : function.getArguments())
    strides[argument] = argumentPort(argument).strides;
  for (Operation &op : function.front()) {
    if (isa<ConcatOp>(op) || isAliasingReshape(&op))
      roots.insert(op.getResult(0));
    if (isa<ConcatOp>(op))
      for (OpOperand &piece : op.getOpOperands())
        concatUses[piece.get()] = &piece;
  }
  ScheduleOp schedule = scheduleOf(function);
  if (!schedule)
    return;
  for (LayoutOp layout : schedule.getOps<LayoutOp>())
    strides[layout.getValue()] = Strides(layout.getStrides());
  for (GroupOp op : schedule.getOps<GroupOp>())
    for (const auto &[value, member] : groups.emplace_back(readGroup(op)).members)
      roots.insert(value);
}

void Schedule::write() const {
  if (ScheduleOp old = scheduleOf(function))
    old.erase();
  Block &body = func::FuncOp(function).front();
  OpBuilder builder(body.getTerminator());
  builder.createBlock(&ScheduleOp::create(builder, function->getLoc()).getEntries());
  for (Operation &op : body)
    for (Value value : op.getResults())
      if (auto known = strides.find(value); known != strides.end())
        LayoutOp::create(builder, value.getLoc(), value, known->second);
  for (const Group &group : groups)
    writeGroup(builder, group);
}

ConcatOp Schedule::concatOf(Value root) const {
  OpOperand *use = concatUses.lookup(root);
  return use ? cast<ConcatOp>(use->getOwner()) : ConcatOp();
}

std::optional<Place> Schedule::placeOf(Value root) const {
  if (isAliasingReshape(root.getDefiningOp()))
    return Place{root.getDefiningOp()->getOperand(0), {0, denseStrides(shapeOf(root))}};
  if (ConcatOp whole = concatOf(root)) {
    std::optional<Place> place = placeOf(whole);
    if (place)
      place->position.offset += whole.startOf(concatUses.at(root)->getOperandNumber()) *
                                place->position.strides[whole.getAxis()];
    return place;
  }
  auto known = strides.find(root);
  return known == strides.end() ? std::nullopt : std::optional(Place{root, {0, known->second}});
}

ScheduleOp scheduleOf(func::FuncOp function) {
  return dyn_cast_if_present<ScheduleOp>(function.front().getTerminator()->getPrevNode());
}

bool hasLayouts(func::FuncOp function) {
  ScheduleOp schedule = scheduleOf(function);
  return schedule &&
         llvm::all_of(schedule.getOps<GroupOp>(), [](GroupOp op) { return op.getOrderAttr(); });
}

LogicalResult ScheduleOp::verify() {
  if (!isa_and_present<func::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must come just before the return");
  if (!llvm::all_of(*getBody(), llvm::IsaPred<LayoutOp, GroupOp>))
    return emitOpError("may hold only layouts and groups");
  return success();
}

LogicalResult GroupOp::verify() {
  Axes axes = allAxes(getSpace().size());
  if (getBody()->empty() || !llvm::all_of(*getBody(), llvm::IsaPred<MemberOp>))
    return emitOpError("must hold one or more members, and nothing else");
  if (!llvm::all_of(getReduced().value_or(axes),
                    [&](int64_t axis) { return llvm::is_contained(axes, axis); }))
    return emitOpError("reduces an axis that its space does not have");
  ArrayRef<int64_t> order = getOrder().value_or(axes);
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end()))
    return emitOpError("needs each axis of its space once in its order");
  return success();
}

LogicalResult MemberOp::verify() {
  Operation *op = getValue().getDefiningOp();
  if (!isElementwise(op) && !isa_and_present<Reduction>(op) && !anchorOf(getValue()))
    return emitOpError("is not a value that a kernel computes");
  if (getIndex().getNumDims() != (*this)->getParentOfType<GroupOp>().getSpace().size() ||
      getIndex().getNumResults() != rankOf(getValue()))
    return emitOpError("needs a map from its group's space to its value's elements");
  if (isa<Reduction>(op) != bool(getOperandIndexAttr()))
    return emitOpError("needs an operandIndex if it is a reduction, and none otherwise");
  return success();
}

} // namespace mlir::ssm
