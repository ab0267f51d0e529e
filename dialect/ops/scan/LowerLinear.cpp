// Takes ssm.linear_scan to its kernel: by way of ssm.complex_scan, if its decay is complex.

#include "dialect/launch/Simulator.h"
#include "dialect/launch/Transposes.h"

namespace mlir::ssm {
namespace {

/// Any axis can be innermost, except that few channels are better taken one at a time along time.
SmallVector<Axes> scanOrders(const Group &group, int64_t time) {
  constexpr int64_t fewestChannels = 8;
  SmallVector<Axes> orders = plainLoopOrders(group);
  llvm::erase_if(orders, [&](const Axes &order) {
    ArrayRef<int64_t> channels = ArrayRef(order).drop_front(positionOf(order, time) + 1);
    return !channels.empty() && extentOf(group.space, channels).hint() < fewestChannels;
  });
  if (llvm::none_of(orders, [&](const Axes &order) { return order.back() == time; }))
    orders.push_back(endingIn(allAxes(int64_t(group.space.size())), time));
  return orders;
}

/// The operands are the parts of a, then those of b, and then those of the initial state.
template <class Op>
void lowerScan(Op op, LaunchBuilder &launches, const Group &group) {
  int64_t time = op.getAxis();
  unsigned parts = op->getNumOperands() / 3;
  Shape state = resized(group.space, time, 1);
  StageOp initial = createStage(op->getLoc(), "Initial", state);
  StageOp load = createStage(op->getLoc(), "Load", group.space);
  ElementBuilder first(launches, initial), steps(launches, load);
  for (Value operand : op->getOperands().take_back(parts))
    first.give(operand,
               followAxes(op->getContext(), state, without(allAxes(int64_t(state.size())), time)));
  for (Value operand : op->getOperands().drop_back(parts))
    steps.give(operand, ownIndex(operand));

  Axes order = nonUnitAxes(group.space, *group.order), lines = order, across;
  alignAccesses(launches, load, order);
  StageOp store = alignAccesses(launches, launches.epilogue(group), order);
  llvm::erase(lines, time);
  if (!order.empty() && order.back() != time)
    across = popCollapsible(lines, group.space, stridesOf({initial, load, store}));
  Coordinates coordinates{lines, {time}, across};
  int64_t inner = across.empty() ? 1 : 2;
  launches.launch<LinearScanLaunch>(op->getLoc(),
                                    {assignCoordinates(initial, coordinates),
                                     assignCoordinates(load, coordinates, inner),
                                     assignCoordinates(store, coordinates, inner)},
                                    elementOf(op->getResult(0)), uint64_t(parts), op.getReverse(),
                                    op.getExclusive(), extentsOf(group.space, coordinates));
}

/// The scan of complex numbers that `op` holds in parts.
LinearScanOp joinParts(ComplexScanOp op, OpSite site) {
  auto operand = [&](unsigned index) {
    return complex(site(op.getOperand(2 * index)), site(op.getOperand(2 * index + 1)));
  };
  Term a = operand(0), b = operand(1);
  return site
      .infer<LinearScanOp>(a, b, operand(2), op.getAxis(), op.getReverse(), op.getExclusive())
      .getDefiningOp<LinearScanOp>();
}

} // namespace

Parts LinearScanOp::split(ArrayRef<Parts> x) {
  auto onPart = [&](Term b, Term initial) {
    return b.site.infer<LinearScanOp>(x[0].re, b, initial, getAxis(), getReverse(), getExclusive());
  };
  if (!x[0].im)
    return {onPart(x[1].realOrZero(), x[2].realOrZero()),
            onPart(x[1].imagOrZero(), x[2].imagOrZero())};
  SmallVector<Value> planes;
  for (const Parts &operand : x)
    for (Term part : {operand.realOrZero(), operand.imagOrZero()})
      planes.push_back(stack(part, 0));
  Term both = x[0].im.site.make<ComplexScanOp>(
      replaced(shapeOf(*this), 0, 0, {2}), x[0].im.element(), planes[0], planes[1], planes[2],
      planes[3], planes[4], planes[5], getAxis() + 1, getReverse(), getExclusive());
  return {both.pick(0, 0), both.pick(0, 1)};
}

FusionRules LinearScanOp::fusionRules() {
  return {.operandsFollowResult = true, .prefersFirstOrder = true};
}

SmallVector<Axes> LinearScanOp::loopOrders(const Group &group, ssmc::Target) {
  return scanOrders(group, getAxis());
}

void LinearScanOp::lower(LaunchBuilder &launches, const Group &group) {
  lowerScan(*this, launches, group);
}

LogicalResult ComplexScanOp::verify() {
  ArrayRef<Extent> plane = shapeOf(getARe());
  if (getAxis() < 1 || !hasAxis(getARe(), getAxis()) || plane[0] != 1 ||
      shapeOf(*this) != ArrayRef(resized(plane, 0, 2)) ||
      shapeOf(getInitialRe()) != ArrayRef(without(plane, getAxis())))
    return emitOpError("needs planes [1, ...], a state without their axis, and a result [2, ...]");
  return success();
}

Elements ComplexScanOp::evaluate(Operands operands) {
  std::array<Elements, 3> numbers;
  for (auto [index, joined] : llvm::enumerate(numbers))
    for (int64_t i : llvm::seq<int64_t>(countOf(getOperand(2 * index))))
      joined.emplace_back(operands[2 * index][i].real(), operands[2 * index + 1][i].real());
  Elements states =
      LinearScanOp::statesOf(shapeOf(getARe()), getAxis(), getReverse(), getExclusive(),
                             {numbers[0].data(), numbers[1].data(), numbers[2].data()});
  Elements planes(2 * states.size());
  for (auto [i, state] : llvm::enumerate(states)) {
    planes[i] = state.real();
    planes[states.size() + i] = state.imag();
  }
  return planes;
}

Value ComplexScanOp::pullBack(unsigned operand, Term g) {
  Term both = complex(g.slice(0, 0, 1), g.slice(0, 1, 1));
  return (operand % 2 ? imag : real)(g.site(joinParts(*this, g.site).pullBack(operand / 2, both)));
}

/// The kernel gives both parts of a state at once, so that complex arithmetic can be its epilogue.
FusionRules ComplexScanOp::fusionRules() {
  return {.operandsFollowResult = true, .prefersFirstOrder = true, .pieceSizes = {1, 1}};
}

SmallVector<Axes> ComplexScanOp::loopOrders(const Group &group, ssmc::Target) {
  return scanOrders(group, getAxis());
}

void ComplexScanOp::lower(LaunchBuilder &launches, const Group &group) {
  lowerScan(*this, launches, group);
}

LogicalResult LinearScanLaunch::verifyProblem() {
  auto stages = llvm::to_vector(getArguments().getOps<StageOp>());
  auto given = [](StageOp stage) { return stage.getBody()->getTerminator()->getNumOperands(); };
  if (getParts() < 1 || getParts() > 2 || given(stages[0]) != getParts() ||
      given(stages[1]) != 2 * getParts() || stages[2].getBody()->getNumArguments() != getParts())
    return emitOpError("needs stages that exchange each of the one or two parts of its numbers");
  return success();
}

void LinearScanLaunch::simulate(SimulatedLaunch &run) {
  auto [c0, steps, c2] = getShape();
  SmallVector<Term> first = run.call(0, {c0, 1, c2}), given = run.call(1, getShape());
  auto number = [&](ArrayRef<Term> x) { return getParts() == 1 ? x[0] : complex(x[0], x[1]); };
  Term states = first[0].site.infer<LinearScanOp>(
      number(given), number(ArrayRef(given).drop_front(getParts())), number(first).pick(1, 0), 1,
      getReverse(), getExclusive());
  run.store(2, ArrayRef<Term>{real(states), imag(states)}.take_front(getParts()));
}

} // namespace mlir::ssm
