// What each algorithm for a long convolution would cost. docs/architecture.md gives the method.
#pragma once

#include "dialect/Ops.h"
#include "dialect/core/Target.h"

namespace mlir::ssm {

constexpr StringLiteral fftName = "fft", tensorFftName = "tensor-fft", chunkedName = "chunked";

/// A kernel's transforms are a power of two, and no shorter than 32.
inline unsigned log2Transform(const ConvolutionFactors &factors) {
  return llvm::Log2_64_Ceil(std::max<int64_t>(factors.transformSize(), 32));
}
/// Longer transforms do not fit on a GPU's multiprocessor.
constexpr unsigned log2LargestOnChip(bool plainKernels) { return plainKernels ? 13 : 14; }
/// Shorter transforms are padded to this on tensor cores.
constexpr unsigned log2SmallestOnTensorCores = 11;

/// All that the choice depends on. It leaves out the batch and the exact length, so that a new one
/// in a known size class needs no new kernel.
struct ConvolutionClass {
  ssmc::Target target;
  unsigned log2Size;
  int64_t modes;      ///< Of a diagonal SSM; zero for a general filter.
  bool wide;          ///< Whether the signals are f64.
  StringRef autocast; ///< Its dtype, or empty.
  bool plainKernels;
};

struct Estimate {
  StringRef algorithm;
  /// For each element of the signal, forward and backward.
  double picoseconds;
};

/// The algorithms that apply, the fastest first. There is always one.
SmallVector<Estimate> estimatesFor(const ConvolutionClass &problem);

} // namespace mlir::ssm
