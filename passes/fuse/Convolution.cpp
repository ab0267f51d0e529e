// The three convolution ops, with the work before and after them: long_conv or library_conv.

#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

constexpr int64_t smallestTransform = 32, largestOnChip = 1 << 14;

ConvolutionFactors factorsOf(Operation *op) {
  return TypeSwitch<Operation *, ConvolutionFactors>(op)
      .Case<LongConvOp, LongConvAdjointOp, LongCorrOp>([](auto conv) { return conv.factors(); });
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

void lowerConvolution(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  Operation *op = group.anchor;
  ConvolutionFactors f = factorsOf(op);
  Coordinates coordinates = coordinatesOf(f);
  auto innerOf = [&](ArrayRef<int64_t> chosen) {
    return chosen.back() == coordinates[2][0] ? 2 : 1;
  };

  SmallVector<Operation *> arguments{lowering.aggregate(
      "ssmc::ConvShape",
      {extentOf(shapeOf(f.y), coordinates[0]), extentOf(shapeOf(f.y), coordinates[1]),
       shapeOf(f.u).back(), shapeOf(f.k).back(), shapeOf(f.y).back(), f.offset})};
  for (auto [operand, role] : llvm::zip_equal(op->getOperands(), std::array{"First", "Second"})) {
    StageOp stage = lowering.operandStage(role, operand);
    Shape own = bestOrder(stage, convolutionOrders(group, lowering.target));
    stage = alignOperand(lowering, stage, own);
    settle(stage, coordinates, innerOf(own));
    arguments.push_back(stage);
  }
  StageOp store = lowering.epilogue(group);
  alignAccesses(lowering, store, order);
  settle(store, coordinates, innerOf(order));
  arguments.push_back(store);

  StringRef result = isa<LongConvOp>(op) ? "Output" : isa<LongCorrOp>(op) ? "Filter" : "Input";
  SmallVector<std::string> parameters{cppName(elementOf(f.y)).str(),
                                      ("ssmc::ConvResult::" + result).str()};
  unsigned log2Size = llvm::Log2_64_Ceil(std::max(f.transformSize(), smallestTransform));
  int64_t size = int64_t(1) << log2Size;
  if (lowering.target == ssmc::Target::Cuda && (size > largestOnChip || elementOf(f.y).isF64())) {
    arguments.insert(arguments.begin() + 1, lowering.aggregate("ssmc::Index", size));
    lowering.launch(op->getLoc(), "library_conv", parameters, arguments);
  } else {
    parameters.push_back(std::to_string(log2Size));
    lowering.launch(op->getLoc(), "long_conv", parameters, arguments);
  }
}

} // namespace

const Template convolutionTemplate{convolutionOrders, lowerConvolution, /*takesEpilogue=*/true,
                                   /*operandsAlike=*/true};

} // namespace mlir::ssm
