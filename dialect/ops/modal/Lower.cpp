// Lowers the Vandermonde, diagonal and Cauchy ops. A tensor of modes has the shape [..., N, parts],
// and a stage handles all the parts of one mode at once.

#include "dialect/launch/Simulator.h"
#include "dialect/launch/Transposes.h"
#include "dialect/ops/conv/Signals.h"
#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

/// Yields the parts of each operand, and then the `skip` of the mode's row, if there is one.
StageOp modesStage(LaunchBuilder &launches, ValueRange operands, Value skip = {}) {
  ArrayRef<Extent> space = shapeOf(operands[0]).drop_back();
  auto rank = int64_t(space.size());
  StageOp stage = createStage(operands[0].getLoc(), "Modes", space);
  ElementBuilder elements(launches, stage);
  for (Value modes : operands)
    for (int64_t part : {0, 1})
      elements.give(modes, indexWithout(modes, rank, part));
  if (skip)
    elements.give(skip, followAxes(skip.getContext(), space, resized(allAxes(rank), rank - 1, -1)));
  return assignRowCoordinates(stage);
}

/// Takes the parts of `result` from the template, and stores them.
StageOp storeModes(LaunchBuilder &launches, Value result) {
  StageOp store = createStage(result.getLoc(), "Store", shapeOf(result).drop_back());
  for (int64_t part : llvm::seq<int64_t>(shapeOf(result).back()))
    appendStore(store, result.getLoc(), addStageInput(store, elementOf(result)),
                launches.memoryOf(result, indexWithout(result, rankOf(result) - 1, part)));
  return assignRowCoordinates(store);
}

/// The order that stores each part of a tensor of modes as its own plane.
SmallVector<Axes> partsOutermost(Value modes) {
  return {replaced(allAxes(rankOf(modes) - 1), 0, 0, rankOf(modes) - 1)};
}

VandermondeShape vandermondeShape(Value modes, Value signal) {
  ArrayRef<Extent> shape = shapeOf(modes).drop_back();
  return {countOf(shape.drop_back()), shape.back(), shapeOf(signal).back()};
}

DiagonalShape diagonalShape(const Signals &signals, Value modes) {
  auto [batch, channels, length] = signals.extents();
  return {batch, channels, length, shapeOf(modes).drop_back().back()};
}

/// Yields every index along the first axis of each operand, which is where a Cauchy sum has parts.
StageOp planesStage(LaunchBuilder &launches, StringRef role, ValueRange operands) {
  StageOp stage = createStage(operands[0].getLoc(), role, shapeOf(operands[0]).drop_front());
  ElementBuilder elements(launches, stage);
  for (Value planes : operands)
    for (int64_t plane : llvm::seq<int64_t>(shapeOf(planes)[0]))
      elements.give(planes, indexWithout(planes, 0, plane));
  return assignRowCoordinates(stage);
}

} // namespace

void VandermondeOp::lower(LaunchBuilder &launches, const Group &group) {
  StageOp store = assignRowCoordinates(alignedEpilogue(launches, group));
  launches.launch<VandermondeLaunch>(getLoc(), {modesStage(launches, getOperands()), store},
                                     elementOf(*this), vandermondeShape(getX(), *this));
}

FusionRules VandermondeAdjointOp::fusionRules() { return {.epilogue = Epilogue::None}; }

SmallVector<Axes> VandermondeAdjointOp::loopOrders(const Group &, ssmc::Target) {
  return partsOutermost(*this);
}

void VandermondeAdjointOp::lower(LaunchBuilder &launches, const Group &) {
  Value signal = getSignal();
  StageOp load =
      alignOperand(launches, launches.operandStage("Signal", signal), allAxes(rankOf(signal)));
  launches.launch<VandermondeAdjointLaunch>(
      getLoc(),
      {modesStage(launches, getX()), assignRowCoordinates(load), storeModes(launches, *this)},
      elementOf(signal), vandermondeShape(*this, signal));
}

FusionRules DiagonalConvOp::fusionRules() { return {.operandsFollowResult = true}; }

SmallVector<Axes> DiagonalConvOp::loopOrders(const Group &, ssmc::Target target) {
  return Signals(getU(), getX()).loopOrders(target);
}

void DiagonalConvOp::lower(LaunchBuilder &launches, const Group &group) {
  Signals signals(getU(), getX());
  launches.launch<DiagonalConvLaunch>(
      getLoc(),
      {modesStage(launches, {getV(), getX()}, getSkip()), signals.load(launches, "Signal", getU()),
       signals.store(launches, group)},
      elementOf(*this), getReverse(), diagonalShape(signals, getX()));
}

std::optional<TileShape> DiagonalConvLaunch::sequences() {
  if (getReverse())
    return std::nullopt;
  return TileShape{getShape().batch, getShape().length, getShape().channels};
}

FusionRules DiagonalCorrOp::fusionRules() { return {.epilogue = Epilogue::None}; }

SmallVector<Axes> DiagonalCorrOp::loopOrders(const Group &, ssmc::Target) {
  return partsOutermost(*this);
}

void DiagonalCorrOp::lower(LaunchBuilder &launches, const Group &) {
  Signals signals(getU(), getX());
  launches.launch<DiagonalCorrLaunch>(
      getLoc(),
      {modesStage(launches, getX()), signals.load(launches, "Later", getY()),
       signals.load(launches, "Earlier", getU()), storeModes(launches, *this)},
      elementOf(getU()), diagonalShape(signals, getX()));
}

/// The kernel gives all the planes of a point at once, so a Woodbury step can be its epilogue.
FusionRules CauchyOp::fusionRules() { return {.pieceSizes = Shape(shapeOf(*this)[0], 1)}; }

void CauchyOp::lower(LaunchBuilder &launches, const Group &group) {
  StageOp store = assignRowCoordinates(alignedEpilogue(launches, group));
  ArrayRef<Extent> shape = shapeOf(*this).drop_front();
  launches.launch<CauchyLaunch>(
      getLoc(),
      {planesStage(launches, "Sources", {getW(), getV()}), planesStage(launches, "Targets", getZ()),
       store},
      elementOf(*this), getPower(),
      CauchyShape{countOf(shape.drop_back()), shapeOf(getW()).back(), shape.back()});
}

void VandermondeLaunch::simulate(SimulatedLaunch &run) {
  auto [rows, modes, length] = getShape();
  SmallVector<Term> m = run.call(0, {1, rows, modes});
  run.store(1, vandermonde(complex(m[0], m[1]), stack({m[2], m[3]}, 3), length, m[0].element()));
}

void VandermondeAdjointLaunch::simulate(SimulatedLaunch &run) {
  auto [rows, modes, length] = getShape();
  Term sums = project(run.load(1, {1, rows, length}), stack(run.call(0, {1, rows, modes}), 3));
  run.store(2, {real(sums), imag(sums)});
}

void DiagonalConvLaunch::simulate(SimulatedLaunch &run) {
  auto [batch, channels, length, modes] = getShape();
  SmallVector<Term> m = run.call(0, {1, channels, modes});
  Term u = run.load(1, {batch, channels, length});
  run.store(2, u.site.infer<DiagonalConvOp>(u, stack({m[0], m[1]}, 3), stack({m[2], m[3]}, 3),
                                            m[4].slice(2, 0, 1), getReverse()));
}

void DiagonalCorrLaunch::simulate(SimulatedLaunch &run) {
  auto [batch, channels, length, modes] = getShape();
  Term y = run.load(1, {batch, channels, length}), u = run.load(2, {batch, channels, length});
  Term x = stack(run.call(0, {1, channels, modes}), 3);
  run.store(3, unstack(apply<DiagonalCorrOp>(y, u, x), 3));
}

void CauchyLaunch::simulate(SimulatedLaunch &run) {
  auto [rows, sources, targets] = getShape();
  Term wv = stack(run.call(0, {1, rows, sources}), 0),
       z = stack(run.call(1, {1, rows, targets}), 0);
  Term sums = z.site.infer<CauchyOp>(wv.pad(0, -2, 0), z, wv.slice(0, 0, 2), getPower());
  run.store(2, unstack(sums, 0));
}

} // namespace mlir::ssm
