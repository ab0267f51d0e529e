// The transforms that raise left alone. They work on row-major memory, and nothing joins them.

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {
namespace {

void lowerFourier(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  Operation *op = group.anchor;
  Value source = op->getOperand(0), result = op->getResult(0);
  StringRef kind = "RealToComplex";
  ArrayRef<int64_t> signal = shapeOf(source);
  if (isa<IrfftOp>(op)) {
    kind = "ComplexToReal";
    signal = shapeOf(result);
  } else if (auto complex = dyn_cast<FftOp>(op)) {
    kind = complex.getInverse() ? "Inverse" : "Forward";
    signal = signal.drop_back();
  }
  double scale = TypeSwitch<Operation *, double>(op).Case<RfftOp, IrfftOp, FftOp>(
      [](auto transform) { return transform.getScale().convertToDouble(); });
  lowering.launch(
      op->getLoc(), "fft", {cppName(elementOf(result)).str(), ("ssmc::FftKind::" + kind).str()},
      {lowering.aggregate("ssmc::FftShape", {countOf(signal.drop_back()), signal.back()}),
       lowering.real(scale), lowering.pointerTo(source, false), lowering.pointerTo(result, true)});
}

} // namespace

const Template fourierTemplate{rowMajorOnly, lowerFourier, /*takesEpilogue=*/false};

} // namespace mlir::ssm
