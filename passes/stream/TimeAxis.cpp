#include "passes/stream/TimeAxis.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {
namespace {

int64_t positionOf(ArrayRef<int64_t> axes, int64_t axis) {
  const auto *found = llvm::find(axes, axis);
  return found == axes.end() ? -1 : found - axes.begin();
}

} // namespace

FailureOr<Shape> operandTimeAxes(Operation *op, int64_t time) {
  using Axes = FailureOr<Shape>;
  Shape alike(op->getNumOperands(), time);
  auto unless = [&](bool mixes) { return mixes ? Axes(failure()) : Axes(alike); };
  return TypeSwitch<Operation *, Axes>(op)
      .Case<Pointwise, ConstantOp, AsComplexOp>([&](auto) { return alike; })
      .Case<AsRealOp, RfftOp, IrfftOp, FftOp>([&](auto lastAxes) {
        int64_t untouched = rankOf(lastAxes.getSource()) - (isa<AsRealOp>(op) ? 0
                                                            : isa<RfftOp>(op) ? 1
                                                                              : 2);
        return unless(time >= untouched);
      })
      .Case<SliceOp, ConcatOp, CumulativeOp, ArgsortOp, ScatterOp>(
          [&](auto along) { return unless(int64_t(along.getAxis()) == time); })
      .Case([&](GatherOp gather) {
        return Shape{time, int64_t(gather.getAxis()) == time ? -1 : time};
      })
      .Case([&](ArrangeOp arrange) { return Shape{positionOf(arrange.getAxes(), time)}; })
      .Case([&](StridedOp strided) -> Axes {
        auto first = int64_t(strided.getAxis()), count = int64_t(strided.getStrides().size());
        return time >= first + count ? Shape{time - count + 1} : unless(time >= first);
      })
      .Case([&](ReshapeOp reshape) -> Axes {
        for (const ReshapeOp::Span &span : reshape.spans())
          if (span.result == Shape{time} && span.source.size() == 1)
            return span.source;
        return failure();
      })
      .Case([&](Reduction reduction) {
        return Shape{without(allAxes(rankOf(op->getOperand(0))), reduction.getAxes())[time]};
      })
      .Case([&](ContractOp product) {
        return Shape{positionOf(product.getLhsLabels(), time),
                     positionOf(product.getRhsLabels(), time)};
      })
      .Default([](auto) { return failure(); });
}

} // namespace mlir::ssm
