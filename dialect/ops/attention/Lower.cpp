// Lowers the two kernel ops of attention. They read sequences in place, and a stage computes each
// score's bias and dropout factor where the kernel needs it.

#include "dialect/launch/Simulator.h"
#include "dialect/ops/attention/Attention.h"
#include "dialect/ops/recurrence/Sequence.h"

namespace mlir::ssm {
namespace {

FusionRules readsSequences(Operation *op) {
  return {.epilogue = Epilogue::None,
          .storedOperands = op->getNumOperands() - 2,
          .rowMajorResult = true,
          .operandsFollowResult = true,
          .hasLargeOperands = true};
}

template <class LaunchOp, class Op>
void launchAttention(LaunchBuilder &launches, Op op) {
  SmallVector<Operation *> arguments;
  for (Value x : llvm::concat<Value>(op->getOperands().drop_back(2), op->getResults())) {
    SequenceOp sequence = sequenceArgument(launches, x, /*written=*/x.getDefiningOp() == op);
    sequence.setStrides({sequence.batch(), sequence.step(), sequence.head()});
    arguments.push_back(sequence);
  }
  Value bias = op.getBias(), keep = op.getKeep();
  StageOp scores = createStage(op.getLoc(), "Scores", shapeOf(bias));
  ElementBuilder elements(launches, scores);
  elements.give(bias, ownIndex(bias));
  elements.give(keep, ownIndex(keep));
  arguments.push_back(assignCoordinates(scores, {Axes{0, 1}, {2}, {3}}));

  AttentionShape sizes = attentionSizes(op);
  IntegerAttr features;
  if (launches.target == ssmc::Target::Cuda)
    features =
        Builder(op.getContext())
            .getI64IntegerAttr(int64_t(1) << log2Ceiling(larger(sizes.depth, sizes.width), 5));
  launches.launch<LaunchOp>(op.getLoc(), arguments, !isZero(bias), constantOf(keep) != Scalar(1),
                            features, sizes, op.getScale());
}

/// The operands of the op that a launch came from. `features` are those of the sequences that it
/// reads for each query, after q, k and v.
SmallVector<Term> simulatedOperands(SimulatedLaunch &run, AttentionShape s,
                                    ArrayRef<Extent> features) {
  SmallVector<Shape> shapes{{s.batch, s.heads, s.queries, s.depth},
                            {s.batch, s.keyHeads, s.keys, s.depth},
                            {s.batch, s.keyHeads, s.keys, s.width}};
  for (Extent count : features)
    shapes.push_back({s.batch, s.heads, s.queries, count});
  SmallVector<Term> operands;
  for (auto [number, shape] : llvm::enumerate(shapes))
    operands.push_back(run.read(number, shape).moveAxis(2, 1));
  for (Term x : run.call(0, {s.batch * s.heads, s.queries, s.keys}))
    operands.push_back(x.split(0, {s.batch, s.heads}));
  return operands;
}

void writeResults(SimulatedLaunch &run, Operation *op, OpSite site) {
  for (OpResult result : op->getResults())
    run.write(op->getNumOperands() - 2 + result.getResultNumber(), site(result).moveAxis(1, 2));
}

} // namespace

FusionRules AttentionForwardOp::fusionRules() { return readsSequences(*this); }
FusionRules AttentionBackwardOp::fusionRules() { return readsSequences(*this); }

void AttentionForwardOp::lower(LaunchBuilder &launches, const Group &) {
  launchAttention<AttentionLaunch>(launches, *this);
}

void AttentionBackwardOp::lower(LaunchBuilder &launches, const Group &) {
  launchAttention<AttentionBackwardLaunch>(launches, *this);
}

void AttentionLaunch::simulate(SimulatedLaunch &run) {
  SmallVector<Term> x = simulatedOperands(run, getShape(), {2});
  writeResults(run, buildAttentionForward(x, getScale().convertToDouble()), x[0].site);
}

void AttentionBackwardLaunch::simulate(SimulatedLaunch &run) {
  SmallVector<Term> x = simulatedOperands(run, getShape(), {2, 2, getShape().width, 1});
  writeResults(run, buildAttentionBackward(x, getScale().convertToDouble()), x[0].site);
}

} // namespace mlir::ssm
