// Lowers the three long convolution ops, with the pointwise work before and after them.

#include "dialect/launch/Simulator.h"
#include "dialect/launch/Transposes.h"
#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/conv/Signals.h"

namespace mlir::ssm {

Signals::Signals(Value signal, Value filter) : shape(shapeOf(signal)) {
  int64_t time = rankOf(signal) - 1;
  coordinates[2] = {time};
  for (int64_t axis : nonUnitAxes(shape, allAxes(time)))
    coordinates[shapeOf(filter)[axis] > 1].push_back(axis);
}

/// A GPU runs along time, and puts channels first so that a product sees batch and time as one
/// axis. The CPU holds channels in its vector lanes, and so is equally fast along them.
SmallVector<Axes> Signals::loopOrders(ssmc::Target target) const {
  Axes channels = coordinates[1], natural = allAxes(shape.size());
  if (target == ssmc::Target::Cuda) {
    channels.append(without(natural, coordinates[1]));
    return {channels};
  }
  if (channels.size() != 1)
    return {natural};
  return {natural, endingIn(natural, channels[0])};
}

StageOp Signals::finish(StageOp stage, ArrayRef<int64_t> order) const {
  return assignCoordinates(stage, coordinates, order.back() == coordinates[2][0] ? 2 : 1);
}

/// The stage runs in the order in which it loads the most elements contiguously.
StageOp Signals::load(LaunchBuilder &launches, StringRef role, Value operand) const {
  StageOp stage = launches.operandStage(role, operand);
  Axes order = bestOrderToLoad(stage, loopOrders(launches.target));
  return finish(alignOperand(launches, stage, order), order);
}

StageOp Signals::store(LaunchBuilder &launches, const Group &group) const {
  return finish(alignedEpilogue(launches, group), *group.order);
}

namespace {

void launchConvolution(LaunchBuilder &launches, const Group &group, const ConvolutionFactors &f,
                       ConvResult computes) {
  Operation *op = group.anchor;
  Signals signals(f.y, f.k);
  auto [batch, channels, outputs] = signals.extents();
  ConvShape shape{batch, channels, shapeOf(f.u).back(), shapeOf(f.k).back(), outputs, f.offset};
  SmallVector<Operation *> stages{signals.load(launches, "First", op->getOperand(0)),
                                  signals.load(launches, "Second", op->getOperand(1)),
                                  signals.store(launches, group)};
  Type element = elementOf(f.y);
  bool onGpu = launches.target == ssmc::Target::Cuda;
  // The CPU's kernel takes any size up to its own, so the usual lengths share one.
  constexpr unsigned log2SharedOnCpu = 14;
  unsigned log2Size = onGpu ? log2Transform(f) : log2Ceiling(f.transformSize(), log2SharedOnCpu);
  if (onGpu && (log2Size > log2LargestOnChip(launches.target) || element.isF64()))
    launches.launch<LibraryConvLaunch>(op->getLoc(), stages, element, computes, shape,
                                       int64_t(1) << log2Size);
  else if (onGpu && f.tensorCores)
    launches.launch<TensorConvLaunch>(op->getLoc(), stages, element, computes,
                                      std::max(log2Size, log2SmallestOnTensorCores), shape);
  else
    launches.launch<LongConvLaunch>(op->getLoc(), stages, element, computes, log2Size, shape);
}

template <class Op>
void simulateConvolution(SimulatedLaunch &run, Op op) {
  auto [batch, channels, inputs, taps, outputs, offset] = op.getShape();
  // The factors y, u and k, in the order of ConvResult. The stages give all but one of them.
  SmallVector<Extents> given{
      {batch, channels, outputs}, {batch, channels, inputs}, {1, channels, taps}};
  auto [c0, c1, c2] = given[int(op.getComputes())];
  given.erase(given.begin() + int(op.getComputes()));
  run.store(2, convolve(op.getComputes(), {c0, c1, c2}, run.load(0, given[0]),
                        run.load(1, given[1]), offset));
}

} // namespace

#define SSM_LOWER_CONVOLUTION(Op, computes)                                                        \
  FusionRules Op::fusionRules() { return {.operandsFollowResult = true}; }                         \
  SmallVector<Axes> Op::loopOrders(const Group &, ssmc::Target target) {                           \
    return Signals(factors().y, factors().k).loopOrders(target);                                   \
  }                                                                                                \
  void Op::lower(LaunchBuilder &launches, const Group &group) {                                    \
    launchConvolution(launches, group, factors(), computes);                                       \
  }

SSM_LOWER_CONVOLUTION(LongConvOp, ConvResult::Output)
SSM_LOWER_CONVOLUTION(LongConvAdjointOp, ConvResult::Input)
SSM_LOWER_CONVOLUTION(LongCorrOp, ConvResult::Filter)

void LongConvLaunch::simulate(SimulatedLaunch &run) { simulateConvolution(run, *this); }
void TensorConvLaunch::simulate(SimulatedLaunch &run) { simulateConvolution(run, *this); }
void LibraryConvLaunch::simulate(SimulatedLaunch &run) { simulateConvolution(run, *this); }

} // namespace mlir::ssm
