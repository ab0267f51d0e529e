// The convolution ops, general and diagonal, with the work before and after them.

#include "dialect/ops/conv/Costs.h"
#include "passes/fuse/Modes.h"
#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// A diagonal op has no filter, but its modes are shared as one would be.
ConvolutionFactors factorsOf(Operation *op) {
  return TypeSwitch<Operation *, ConvolutionFactors>(op)
      .Case<LongConvOp, LongConvAdjointOp, LongCorrOp>([](auto conv) { return conv.factors(); })
      .Case<DiagonalConvOp, DiagonalCorrOp>(
          [](auto conv) { return ConvolutionFactors{conv.getU(), conv.getU(), conv.getX()}; });
}

/// Batch, channel and time. The batch is the axes along which rows share a filter.
Coordinates coordinatesOf(const ConvolutionFactors &f) {
  int64_t time = rankOf(f.y) - 1;
  Coordinates coordinates{Shape(), Shape(), Shape{time}};
  for (int64_t axis : movingAxes(shapeOf(f.y), allAxes(time)))
    coordinates[shapeOf(f.k)[axis] > 1].push_back(axis);
  return coordinates;
}

/// A GPU runs along time. Channels go first, so that batch and time are one axis to a product. The
/// CPU keeps channels in its lanes, and so is as fast along them.
SmallVector<Shape> convolutionOrders(const Group &group, ssmc::Target target) {
  auto [batch, channels, time] = coordinatesOf(factorsOf(group.anchor));
  Shape natural = allAxes(time[0] + 1), others = without(natural, channels);
  if (target == ssmc::Target::Cuda) {
    channels.append(others);
    return {channels};
  }
  if (channels.size() != 1)
    return {natural};
  return {natural, endingIn(natural, channels[0])};
}

/// Of the allowed orders, the one in which `stage` loads the most bytes contiguously.
Shape bestOrder(StageOp stage, ArrayRef<Shape> orders) {
  auto contiguous = [&](const Shape &order) {
    int64_t count = 0;
    for (LoadOp load : stage.getOps<LoadOp>())
      if (std::abs(load.getStrides()[order.back()]) == 1)
        count += countTouched(stage.getSizes(), load.getStrides());
    return count;
  };
  return *llvm::max_element(
      orders, [&](const Shape &a, const Shape &b) { return contiguous(a) < contiguous(b); });
}

/// Settles a stage over (batch, channel, time) that runs in `order`.
StageOp settled(StageOp stage, const Group &group, ArrayRef<int64_t> order) {
  Coordinates coordinates = coordinatesOf(factorsOf(group.anchor));
  settle(stage, coordinates, order.back() == coordinates[2][0] ? 2 : 1);
  return stage;
}

StageOp signalStage(Lowering &lowering, const Group &group, StringRef role, unsigned operand) {
  StageOp stage = lowering.operandStage(role, group.anchor->getOperand(operand));
  Shape order = bestOrder(stage, convolutionOrders(group, lowering.target));
  return settled(alignOperand(lowering, stage, order), group, order);
}

StageOp storeStage(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  StageOp store = lowering.epilogue(group);
  alignAccesses(lowering, store, order);
  return settled(store, group, order);
}

ParamOp diagonalShape(Lowering &lowering, const ConvolutionFactors &f) {
  Shape extents = extentsOf(shapeOf(f.y), coordinatesOf(f));
  extents.push_back(shapeOf(f.k).drop_back().back());
  return lowering.aggregate("ssmc::DiagonalShape", extents);
}

void lowerDiagonalConv(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  auto op = cast<DiagonalConvOp>(group.anchor);
  lowering.launch(op.getLoc(), "diagonal_conv",
                  {cppName(elementOf(op)).str(), op.getReverse() ? "true" : "false"},
                  {diagonalShape(lowering, factorsOf(op)),
                   modesStage(lowering, {op.getV(), op.getX()}, op.getSkip()),
                   signalStage(lowering, group, "Signal", 0), storeStage(lowering, group, order)});
}

void lowerDiagonalCorr(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<DiagonalCorrOp>(group.anchor);
  lowering.launch(op.getLoc(), "diagonal_corr", cppName(elementOf(op.getU())).str(),
                  {diagonalShape(lowering, factorsOf(op)), modesStage(lowering, op.getX()),
                   signalStage(lowering, group, "Later", 0),
                   signalStage(lowering, group, "Earlier", 1), storeModes(lowering, op)});
}

void lowerConvolution(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  Operation *op = group.anchor;
  if (isa<DiagonalConvOp>(op))
    return lowerDiagonalConv(lowering, group, order);
  ConvolutionFactors f = factorsOf(op);
  Shape extents = extentsOf(shapeOf(f.y), coordinatesOf(f));
  SmallVector<Operation *> arguments{
      lowering.aggregate("ssmc::ConvShape", {extents[0], extents[1], shapeOf(f.u).back(),
                                             shapeOf(f.k).back(), extents[2], f.offset}),
      signalStage(lowering, group, "First", 0), signalStage(lowering, group, "Second", 1),
      storeStage(lowering, group, order)};

  StringRef result = isa<LongConvOp>(op) ? "Output" : isa<LongCorrOp>(op) ? "Filter" : "Input";
  SmallVector<std::string> parameters{cppName(elementOf(f.y)).str(),
                                      ("ssmc::ConvResult::" + result).str()};
  unsigned log2Size = log2Transform(f);
  bool onGpu = lowering.target == ssmc::Target::Cuda;
  if (onGpu && (log2Size > log2LargestOnChip(lowering.plainKernels) || elementOf(f.y).isF64())) {
    arguments.insert(arguments.begin() + 1,
                     lowering.aggregate("ssmc::Index", int64_t(1) << log2Size));
    lowering.launch(op->getLoc(), "library_conv", parameters, arguments);
  } else {
    if (onGpu && f.tensorCores)
      log2Size = std::max(log2Size, log2SmallestOnTensorCores);
    parameters.push_back(std::to_string(log2Size));
    lowering.launch(op->getLoc(), onGpu && f.tensorCores ? "tensor_conv" : "long_conv", parameters,
                    arguments);
  }
}

} // namespace

const Template convolutionTemplate{convolutionOrders, lowerConvolution, /*takesEpilogue=*/true,
                                   /*operandsAlike=*/true};
const Template diagonalCorrTemplate{partsApart, lowerDiagonalCorr, /*takesEpilogue=*/false};

} // namespace mlir::ssm
