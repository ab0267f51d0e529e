// Lowers the three ops of the chunkwise mLSTM.

#include "dialect/launch/Rows.h"
#include "dialect/launch/Simulator.h"
#include "dialect/ops/recurrence/Mlstm.h"
#include "dialect/ops/recurrence/Sequence.h"

namespace mlir::ssm {
namespace {

/// The last operands of a chunk op are its gates, and the others are sequences.
constexpr unsigned gateOperands = 3;

StageOp gatesStage(LaunchBuilder &launches, Operation *op, ValueRange gates) {
  StageOp stage = createStage(op->getLoc(), "Gates", shapeOf(gates[0]));
  ElementBuilder elements(launches, stage);
  for (Value gate : gates)
    elements.give(gate, ownIndex(gate));
  return stage;
}

/// The sequences that a chunk op reads, then any that it writes, and then its gates.
SmallVector<Operation *> chunkArguments(LaunchBuilder &launches, Operation *op, Value written) {
  SmallVector<Operation *> arguments;
  for (Value operand : op->getOperands().drop_back(gateOperands))
    arguments.push_back(sequenceArgument(launches, operand, false));
  if (written)
    arguments.push_back(sequenceArgument(launches, written, true));
  arguments.push_back(
      assignRowCoordinates(gatesStage(launches, op, op->getOperands().take_back(gateOperands))));
  return arguments;
}

/// A chunk launch's gates, each as [B, H, S].
SmallVector<Term> simulateGates(SimulatedLaunch &run, MlstmShape shape) {
  return llvm::map_to_vector(
      run.call(0, {1, shape.batch * shape.heads, shape.length}),
      [&](Term x) { return x.reshape({shape.batch, shape.heads, shape.length}); });
}

void simulateStates(SimulatedLaunch &run, MlstmShape shape, bool reverse) {
  auto [batch, heads, length, dk, dv, chunk] = shape;
  auto rows = [&](unsigned buffer, int64_t count, int64_t features) {
    return run.read(buffer, {batch, heads, count, features});
  };
  SmallVector<Term> g = simulateGates(run, shape);
  Term states = g[0].site.make<MlstmStatesOp>(
      {batch, heads, countChunks(shape) + 1, dv + 1, dk}, g[0].element(), rows(0, length, dk),
      rows(1, length, dv), rows(2, dv + 1, dk), g[0], g[1], g[2], chunk, reverse);
  run.write(3, states.merge(2, 2));
}

void simulateRead(SimulatedLaunch &run, MlstmShape shape, bool keys, bool reverse) {
  auto [batch, heads, length, depth, width, chunk] = shape;
  auto steps = [&](unsigned buffer, int64_t features) {
    return run.read(buffer, {batch, heads, length, features});
  };
  int64_t cuts = countChunks(shape) + 1, rows = (keys ? depth : width) + 1;
  Term states = run.read(4, {batch, heads, cuts * rows, keys ? width : depth});
  SmallVector<Term> g = simulateGates(run, shape);
  Term y = states.site.infer<MlstmReadOp>(steps(0, depth), steps(1, depth), steps(2, width),
                                          steps(3, width), states.split(2, {cuts, rows}), g[0],
                                          g[1], g[2], chunk, reverse, /*hopper=*/false, keys);
  y = y.merge(0, 2);
  SmallVector<Term> known{y.slice(2, 0, width)};
  for (int64_t sum : llvm::seq<int64_t>(width, y.size(2)))
    known.push_back(y.slice(2, sum, 1).broadcast(known[0].shape()));
  run.reduce(llvm::seq<size_t>(2, run.stages.size()), 1, {batch * heads, length, width}, {2},
             known);
}

} // namespace

void MlstmStabiliserOp::lower(LaunchBuilder &launches, const Group &group) {
  Coordinates coordinates{nonUnitAxes(group.space, {0, 1}), {2}, {}};
  launches.launch<MlstmStabiliserLaunch>(
      getLoc(),
      {assignCoordinates(gatesStage(launches, *this, getOperands()), coordinates, 1),
       assignCoordinates(launches.epilogue(group), coordinates, 1)},
      elementOf(*this), extentsOf(group.space, coordinates));
}

FusionRules MlstmStatesOp::fusionRules() {
  return {.epilogue = Epilogue::None,
          .storedOperands = getNumOperands() - gateOperands,
          .rowMajorResult = true};
}

void MlstmStatesOp::lower(LaunchBuilder &launches, const Group &) {
  SmallVector<Operation *> arguments = chunkArguments(launches, *this, *this);
  if (getHopper())
    launches.launch<HopperStatesLaunch>(getLoc(), arguments, getReverse(), sizes());
  else
    launches.launch<MlstmStatesLaunch>(getLoc(), arguments, getReverse(), sizes());
}

/// The kernel holds whole rows, so the normaliser, a norm over each head and a gate can be fused.
FusionRules MlstmReadOp::fusionRules() {
  int64_t sums = countSums(getKeys(), getReverse());
  return {.epilogue = Epilogue::PointwiseAndRowReductions,
          .storedOperands = getNumOperands() - gateOperands,
          .pieceAxis = 3,
          .pieceSizes = sums > 0 ? resized(Shape(1 + sums, 1), 0, sizes().width) : Shape()};
}

/// The heads of a step lie side by side, as the linear layers before and after have them.
SmallVector<Axes> MlstmReadOp::loopOrders(const Group &, ssmc::Target) { return {{0, 2, 1, 3}}; }

void MlstmReadOp::lower(LaunchBuilder &launches, const Group &group) {
  SmallVector<Operation *> arguments = chunkArguments(launches, *this, {});
  for (StageOp stage : rowStages(launches, group, allAxes(4)))
    arguments.push_back(assignCoordinates(stage, {Axes{0, 1}, {2}, {3}}));
  IntegerAttr paddedWidth;
  if (launches.target == ssmc::Target::Cuda)
    paddedWidth =
        Builder(getContext()).getI64IntegerAttr(int64_t(1) << log2Ceiling(sizes().width, 6));
  if (getHopper())
    launches.launch<HopperReadLaunch>(getLoc(), arguments, getKeys(), getReverse(), paddedWidth,
                                      sizes());
  else
    launches.launch<MlstmReadLaunch>(getLoc(), arguments, getKeys(), getReverse(), paddedWidth,
                                     sizes());
}

void MlstmStabiliserLaunch::simulate(SimulatedLaunch &run) {
  auto gates =
      llvm::map_to_vector(run.call(0, getShape()), [](Term x) { return x.moveAxis(1, timeAxis); });
  run.store(1, apply<MlstmStabiliserOp>(gates[0], gates[1]).moveAxis(timeAxis, 1));
}

void MlstmStatesLaunch::simulate(SimulatedLaunch &run) {
  simulateStates(run, getShape(), getReverse());
}
void MlstmReadLaunch::simulate(SimulatedLaunch &run) {
  simulateRead(run, getShape(), getKeys(), getReverse());
}
void HopperStatesLaunch::simulate(SimulatedLaunch &run) {
  simulateStates(run, getShape(), getReverse());
}
void HopperReadLaunch::simulate(SimulatedLaunch &run) {
  simulateRead(run, getShape(), getKeys(), getReverse());
}

} // namespace mlir::ssm
