// The algorithm of a convolution with a short filter. The CPU's kernel takes any padding and any
// part of the result, so there a causal layer's padding and cropping become part of the op. cuDNN
// pads both ends alike, and computes every window.

#include "dialect/ops/conv/Windows.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::ssm {
namespace {

/// conv([0, x, 0], padding)  ->  conv(x, padding + the first zeros), along either axis.
void absorbZeros(WindowFactors &f) {
  while (auto padded = f.x.getDefiningOp<ConcatOp>()) {
    auto data = llvm::filter_to_vector(llvm::seq(padded.getNumOperands()),
                                       [&](unsigned i) { return !isZero(padded.getOperand(i)); });
    if (padded.getAxis() < 2 || data.size() != 1)
      return;
    f.padding[padded.getAxis() - 2] += padded.startOf(data[0]);
    f.x = padded.getOperand(data[0]);
  }
}

/// Computes only the slice of the result that is used. Zeros stand for the rest, and the slice
/// then simplifies to the new op.
Term computeWhatIsUsed(Value result, ConvResult computes, WindowFactors f, OpSite site) {
  auto used = result.hasOneUse() ? dyn_cast<SliceOp>(*result.user_begin()) : SliceOp();
  if (used && used.getAxis() >= 2 && used.stride() == 1) {
    int64_t axis = used.getAxis();
    Extent &padding = f.padding[axis - 2];
    Extent shift =
        used.first() * (computes == ConvResult::Input ? Extent(1) : -f.strides[axis - 2]);
    if (canAssumeLess(-1, padding + shift)) {
      padding += shift;
      return slideWindows(site, computes, shapeOf(used), f)
          .pad(axis, used.first(), shapeOf(result)[axis] - used.first() - used.count());
    }
  }
  return slideWindows(site, computes, shapeOf(result), f);
}

void offer(Value result, ConvResult computes, WindowFactors f, Choice &choice) {
  auto taps = llvm::map_to_vector(shapeOf(f.w).drop_front(2),
                                  [](Extent count) { return std::to_string(count.hint()); });
  choice.subject = std::string(computes == ConvResult::Input ? "transposed " : "") +
                   "convolution of " + llvm::join(taps, " x ") + " taps";
  if (choice.target == ssmc::Target::Cuda) {
    choice.algorithms.push_back({"cuDNN's", 0, [](OpSite) { return SmallVector<Term>(); }});
    return;
  }
  choice.algorithms.push_back({"a direct kernel", 0, [=](OpSite site) mutable {
                                 if (computes == ConvResult::Output)
                                   absorbZeros(f);
                                 return SmallVector{computeWhatIsUsed(result, computes, f, site)};
                               }});
}

} // namespace

void offerWindows(Operation *op, Choice &choice) {
  if (auto conv = dyn_cast<ConvOp>(op))
    offer(conv, ConvResult::Output, conv.factors(), choice);
  if (auto transposed = dyn_cast<ConvAdjointOp>(op))
    offer(transposed, ConvResult::Input, transposed.factors(), choice);
}

} // namespace mlir::ssm
