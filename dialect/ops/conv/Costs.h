// What each algorithm for a long convolution would cost. docs/architecture.md gives the method.
#pragma once

#include "dialect/ops/conv/Factors.h"

namespace mlir::ssm {

/// A kernel's transforms are a power of two, and no shorter than 32.
inline unsigned log2Transform(const ConvolutionFactors &factors) {
  return log2Ceiling(factors.transformSize(), 5);
}

/// The same for a cost, so that an algorithm without transforms serves every length.
inline unsigned likelyLog2Transform(const ConvolutionFactors &factors) {
  return log2Ceiling(factors.transformSize().hint(), 5);
}
/// Longer transforms do not fit on a GPU's multiprocessor.
inline unsigned log2LargestOnChip(ssmc::Target target) {
  return target.needsPlainKernels() ? 13 : 14;
}
/// Shorter transforms are padded to this on tensor cores.
constexpr unsigned log2SmallestOnTensorCores = 11;

/// Whether a GPU may round the convolution's operands to half precision.
bool mayUseTensorCores(LongConvOp conv, const Choice &choice);

/// The signal of a sample with transforms of that size: [2, channels, time].
Term sampleSignal(const Sampler &sampler, unsigned log2Size, Type element);

/// Offers the transforms that compute a long_conv. Their costs leave out the batch and the exact
/// length, so that a new one in a known size class needs no new kernel.
void offerTransforms(Operation *op, Choice &choice);

} // namespace mlir::ssm
