// Lowers the three ops of the chunkwise mLSTM.

#include "dialect/launch/Rows.h"
#include "dialect/launch/Transposes.h"
#include "dialect/ops/recurrence/Mlstm.h"

namespace mlir::ssm {
namespace {

/// The last operands of a chunk op are its gates, and the others are sequences.
constexpr unsigned gateOperands = 3;

/// Passes a tensor [B, H, ..., features] as an ssmc::Sequence, copying it if its layout needs that.
SequenceOp sequenceArgument(LaunchBuilder &launches, Value value, bool written) {
  Memory memory = launches.memoryOf(value, ownIndex(value));
  ArrayRef<int64_t> shape = shapeOf(value);
  Axes order = allAxes(rankOf(value)),
       steps = nonUnitAxes(shape, ArrayRef(order).drop_front(2).drop_back());
  popCollapsible(steps, shape, memory.position.strides);
  if (!steps.empty() || memory.position.strides.back() != 1)
    memory = copyInOrder(launches, value.getLoc(), memory, shape, order);
  ArrayRef<int64_t> strides = memory.position.strides;
  return launches.argument<SequenceOp>(memory, written,
                                       Strides{strides[0], strides[1], strides.drop_back().back()});
}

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
  launches.launch<MlstmStatesLaunch>(getLoc(), chunkArguments(launches, *this, *this), getReverse(),
                                     std::bit_cast<ssmc::MlstmShape>(sizes()));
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
    paddedWidth = Builder(getContext())
                      .getI64IntegerAttr(std::max<int64_t>(64, llvm::PowerOf2Ceil(sizes().width)));
  launches.launch<MlstmReadLaunch>(getLoc(), arguments, getKeys(), getReverse(), paddedWidth,
                                   std::bit_cast<ssmc::MlstmShape>(sizes()));
}

} // namespace mlir::ssm
