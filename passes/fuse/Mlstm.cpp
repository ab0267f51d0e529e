// mlstm_stabiliser, mlstm_states, and mlstm_read with the work on its rows: the normaliser, a head
// norm, a gate.

#include "dialect/ops/recurrence/Mlstm.h"
#include "passes/fuse/Rows.h"
#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// A tensor [B, H, ..., features] as an ssmc::Sequence; a copy of it if its layout is not one.
ParamOp sequence(Lowering &lowering, Value value, bool written = false) {
  Memory memory = lowering.memoryOf(value, ownIndex(value));
  ArrayRef<int64_t> shape = shapeOf(value);
  Shape order = allAxes(rankOf(value)),
        steps = movingAxes(shape, ArrayRef(order).drop_front(2).drop_back());
  takeCollapsible(steps, shape, memory.position.strides);
  if (!steps.empty() || memory.position.strides.back() != 1)
    memory = copyInOrder(lowering, value.getLoc(), memory, shape, order);
  ArrayRef<int64_t> strides = memory.position.strides;
  return lowering.aggregate(
      (Twine("ssmc::Sequence<") + (written ? "" : "const ") + cppName(elementOf(value)) + ">")
          .str(),
      memory, {strides[0], strides[1], strides.drop_back().back()}, written);
}

/// The shape, the sequences and the gates, which both templates start with.
template <class Op>
SmallVector<Operation *> commonArguments(Lowering &lowering, Op op, Value written = {}) {
  auto [batch, heads, length, depth, width, chunk] = op.sizes();
  SmallVector<Operation *> arguments{
      lowering.aggregate("ssmc::MlstmShape", {batch, heads, length, depth, width, chunk})};
  for (Value operand : op->getOperands().drop_back(3))
    arguments.push_back(sequence(lowering, operand));
  if (written)
    arguments.push_back(sequence(lowering, written, true));
  StageOp gates = lowering.stage(op.getLoc(), "Gates", shapeOf(op.getLevel()));
  ElementBuilder elements(lowering, gates);
  for (Value gate : op->getOperands().take_back(3))
    giveValue(gates, elements.at(gate, ownIndex(gate)));
  arguments.push_back(inRows(gates));
  return arguments;
}

std::string flag(bool set) { return set ? "true" : "false"; }

/// Heads lie side by side, as the linears before and after have them.
SmallVector<Shape> stepsThenHeads(const Group &, ssmc::Target) { return {{0, 2, 1, 3}}; }

void lowerStabiliser(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  Operation *op = group.anchor;
  StageOp gates = lowering.stage(op->getLoc(), "Gates", group.space);
  ElementBuilder elements(lowering, gates);
  for (Value gate : op->getOperands())
    giveValue(gates, elements.at(gate, ownIndex(gate)));
  StageOp store = lowering.epilogue(group);
  Coordinates coordinates{movingAxes(group.space, {0, 1}), {2}, {}};
  for (StageOp stage : {gates, store})
    settle(stage, coordinates, 1);
  lowering.launch(
      op->getLoc(), "mlstm_stabiliser", {"double"},
      {lowering.aggregate("ssmc::Extents", extentsOf(group.space, coordinates)), gates, store});
}

void lowerStates(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<MlstmStatesOp>(group.anchor);
  lowering.launch(op.getLoc(), "mlstm_states", flag(op.getReverse()),
                  commonArguments(lowering, op, op));
}

void lowerRead(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<MlstmReadOp>(group.anchor);
  SmallVector<Operation *> arguments = commonArguments(lowering, op);
  for (StageOp stage : rowStages(lowering, group, allAxes(4))) {
    settle(stage, {Shape{0, 1}, {2}, {3}});
    arguments.push_back(stage);
  }
  SmallVector<std::string> parameters{flag(op.getKeys()), flag(op.getReverse())};
  if (lowering.target == ssmc::Target::Cuda)
    parameters.push_back(
        std::to_string(std::max<uint64_t>(64, llvm::PowerOf2Ceil(op.sizes().width))));
  lowering.launch(op.getLoc(), "mlstm_read", parameters, arguments);
}

} // namespace

const Template mlstmStabiliserTemplate{rowMajorOnly, lowerStabiliser};
const Template mlstmStatesTemplate{rowMajorOnly, lowerStates, /*takesEpilogue=*/false};
const Template mlstmReadTemplate{.orders = stepsThenHeads, .lower = lowerRead, .holdsRows = true};

} // namespace mlir::ssm
