#include "dialect/launch/Builder.h"

namespace mlir::ssm {

Value LaunchBuilder::newBuffer(Location location, Type element, Extent count) {
  return AllocOp::create(builder, location, bufferType(count, element), IntegerAttr());
}

Memory LaunchBuilder::memoryOf(Value value, AffineMap index) {
  while (!schedule.roots.has(value)) {
    auto view = value.getDefiningOp<Reindexing>();
    index = chainMaps(index, view.sourceIndex());
    value = view->getOperand(0);
  }
  Place place = schedule.placeOf(value).value(); // NOLINT(bugprone-unchecked-optional-access)
  Value &buffer = buffers[place.owner];
  if (!buffer)
    buffer = newBuffer(value.getLoc(), elementOf(value), countOf(place.owner));
  return {buffer, place.position.through(index)};
}

Memory LaunchBuilder::allocate(Location location, Type element, ArrayRef<Extent> sizes,
                               ArrayRef<int64_t> order) {
  return {newBuffer(location, element, extentOf(sizes, order)),
          {0, denseStrides(sizes, nonUnitAxes(sizes, order))}};
}

StageOp LaunchBuilder::operandStage(StringRef role, Value operand) {
  StageOp made = createStage(operand.getLoc(), role, shapeOf(operand));
  ElementBuilder(*this, made).give(operand, ownIndex(operand));
  return made;
}

StageOp LaunchBuilder::epilogue(const Group &group) {
  StageOp made = createStage(group.anchor->getLoc(), "Store", group.space);
  ElementBuilder elements(*this, made, &group);
  for (const auto &[value, member] : group.members) {
    if (!isElementwise(value.getDefiningOp()))
      elements.take(value);
    if (member.stored)
      elements.store(value);
  }
  return made;
}

void LaunchBuilder::finish(Operation *launch, ArrayRef<Operation *> arguments) {
  Block &body = launch->getRegion(0).emplaceBlock();
  for (Operation *argument : arguments)
    body.push_back(argument);
  for (const std::function<void()> &work : std::exchange(pending, {}))
    work();
}

void LaunchBuilder::prepare(function_ref<void()> work) {
  auto waiting = std::exchange(pending, {});
  work();
  pending = std::move(waiting);
}

Value ElementBuilder::at(Value value, AffineMap index) {
  if (Value known = built.lookup({value, index}))
    return known;
  Value element = build(value, index);
  built[{value, index}] = element;
  return element;
}

Value ElementBuilder::build(Value value, AffineMap index) {
  if (launches.schedule.roots.has(value) && !(group && group->members.contains(value)))
    return appendLoad(stage, stage.getLoc(), launches.memoryOf(value, index));
  Operation *op = value.getDefiningOp();
  if (auto view = dyn_cast<Reindexing>(op))
    return at(op->getOperand(0), chainMaps(index, view.sourceIndex()));
  if (auto gather = dyn_cast<GatherOp>(op))
    return lookUp(gather, index);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return at(x, index); });
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  OpSite site(builder, op->getLoc());
  if (isa<IotaOp>(op)) {
    Strided position = rowMajor(value, index);
    return site.make<PositionOp>({}, elementOf(value), position.strides, position.offset);
  }
  return isa<CopyOp>(op) ? operands[0] : site.remake(op, operands, {}, elementOf(value));
}

Value ElementBuilder::lookUp(GatherOp op, AffineMap index) {
  Value source = op.getSource(), wanted = at(op.getIndex(), index);
  Extent count = shapeOf(source)[op.getAxis()];
  Extent step = launches.memoryOf(source, ownIndex(source)).position.strides[op.getAxis()];
  Memory line = launches.memoryOf(source, lineStart(op, index));
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  Term place(wanted, {builder, op.getLoc()});
  Term found = place.site.make<LookupOp>({}, elementOf(source), place, line.buffer, step, count,
                                         line.position.strides, line.position.offset);
  return select((place >= 0) & (place < place.likeRuntime(count)), found, 0);
}

void ElementBuilder::take(Value value, AffineMap index) {
  built[{value, index}] = addStageInput(stage, elementOf(value));
}

void ElementBuilder::store(Value member) {
  AffineMap index = group->members.lookup(member).index;
  Memory memory = launches.memoryOf(member, index);
  appendStore(stage, member.getLoc(), at(member, index), memory);
}

} // namespace mlir::ssm
