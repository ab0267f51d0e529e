#include "passes/fuse/Lowering.h"

namespace mlir::ssm {

Value Lowering::newBuffer(Location location, Type element, int64_t count) {
  return AllocOp::create(builder, location, MemRefType::get({count}, element), IntegerAttr());
}

Memory Lowering::memoryOf(Value value, AffineMap index) {
  while (!nodes.has(value)) {
    auto view = value.getDefiningOp<Reindexing>();
    index = chainMaps(index, view.sourceIndex());
    value = view->getOperand(0);
  }
  Place place = layout.placeOf(value).value(); // NOLINT(bugprone-unchecked-optional-access)
  Value &buffer = buffers[place.owner];
  if (!buffer)
    buffer = newBuffer(value.getLoc(), elementOf(value), countOf(place.owner));
  return {buffer, place.position.through(index)};
}

Memory Lowering::allocate(Location location, Type element, ArrayRef<int64_t> sizes,
                          ArrayRef<int64_t> order) {
  return {newBuffer(location, element, extentOf(sizes, order)),
          {0, denseStrides(sizes, movingAxes(sizes, order))}};
}

StageOp Lowering::stage(Location location, StringRef role, ArrayRef<int64_t> sizes) {
  OpBuilder detached(builder.getContext());
  return createStage(detached, location, role, sizes);
}

StageOp Lowering::operandStage(StringRef role, Value operand) {
  StageOp made = stage(operand.getLoc(), role, shapeOf(operand));
  giveValue(made, ElementBuilder(*this, made).at(operand, ownIndex(operand)));
  return made;
}

StageOp Lowering::epilogue(const Group &group) {
  StageOp made = stage(group.anchor->getLoc(), "Store", group.space);
  ElementBuilder elements(*this, made, &group);
  for (const auto &[value, member] : group.members) {
    if (!isElementwise(value.getDefiningOp()))
      elements.take(value);
    if (member.stored)
      elements.store(value);
  }
  return made;
}

ParamOp Lowering::aggregate(StringRef type, const Memory &start, ArrayRef<int64_t> ints,
                            bool written) {
  OpBuilder detached(builder.getContext());
  return ParamOp::create(detached, builder.getUnknownLoc(), type, ints, start.buffer,
                         start.position.offset, written, FloatAttr());
}

ParamOp Lowering::aggregate(StringRef type, ArrayRef<int64_t> ints) {
  return aggregate(type, {}, ints, false);
}

ParamOp Lowering::real(double number) {
  ParamOp param = aggregate("double", {});
  param.setRealAttr(builder.getF64FloatAttr(number));
  return param;
}

void Lowering::launch(Location location, StringRef algorithm, ArrayRef<std::string> parameters,
                      ArrayRef<Operation *> arguments) {
  auto kernel = KernelOp::create(builder, location, algorithm,
                                 builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(parameters)),
                                 DenseI64ArrayAttr());
  Block &body = kernel.getArguments().emplaceBlock();
  for (Operation *argument : arguments)
    body.push_back(argument);
  if (condition) {
    kernel.setConditional(true);
    body.push_back(pointerTo(condition, false));
  }
  for (const std::function<void()> &work : std::exchange(pending, {}))
    work();
}

void Lowering::before(function_ref<void()> work) {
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
  if (lowering.nodes.has(value) && !(group && group->members.contains(value))) {
    Memory memory = lowering.memoryOf(value, index);
    return appendLoad(stage, stage.getLoc(), memory.buffer, memory.position);
  }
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
    return site.make<PositionOp>({}, elementOf(value), position.strides, uint64_t(position.offset));
  }
  return isa<CopyOp>(op) ? operands[0] : site.remake(op, operands, {}, elementOf(value));
}

Value ElementBuilder::lookUp(GatherOp op, AffineMap index) {
  Value source = op.getSource(), wanted = at(op.getIndex(), index);
  int64_t count = shapeOf(source)[op.getAxis()];
  int64_t step = lowering.memoryOf(source, ownIndex(source)).position.strides[op.getAxis()];
  Memory line = lowering.memoryOf(source, lineStart(op, index));
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  Term place(wanted, {builder, op.getLoc()});
  Term found = place.site.make<LookupOp>({}, elementOf(source), place, line.buffer, uint64_t(step),
                                         uint64_t(count), line.position.strides,
                                         uint64_t(line.position.offset));
  return select((place >= 0) & (place < place.likeRuntime(double(count))), found, 0);
}

void ElementBuilder::take(Value member) { take(member, group->members.lookup(member).index); }

void ElementBuilder::take(Value value, AffineMap index) {
  built[{value, index}] = takeValue(stage, elementOf(value));
}

void ElementBuilder::store(Value member) {
  AffineMap index = group->members.lookup(member).index;
  Memory memory = lowering.memoryOf(member, index);
  appendStore(stage, member.getLoc(), at(member, index), memory.buffer, memory.position);
}

} // namespace mlir::ssm
