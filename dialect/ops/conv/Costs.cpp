#include "dialect/ops/conv/Costs.h"

namespace mlir::ssm {
namespace {

/// Fitted to `tools/bench --algorithms` on two Xeon cores with AVX-512. A transform slows once its
/// buffers outgrow L2. The chunked form pads its modes to a vector, and must repay its tables.
SmallVector<Estimate> onCpu(const ConvolutionClass &problem) {
  double scale = problem.wide ? 2 : 1, outOfCache = std::max(0.0, problem.log2Size - 12.0);
  auto modes = double(problem.modes), padded = double(llvm::alignTo(problem.modes, 16));
  SmallVector<Estimate> estimates{
      {fftName, scale * (8500 + 70 * modes + 550 * outOfCache * outOfCache)}};
  if (problem.modes > 0)
    estimates.push_back(
        {chunkedName, scale * (5500 + 430 * padded + 5.6e6 / std::exp2(problem.log2Size))});
  return estimates;
}

/// Counted, not measured: instruction slots for each element, at an H100's rate of issue.
SmallVector<Estimate> onGpu(const ConvolutionClass &problem) {
  constexpr double slot = 1e12 / (132 * 128 * 1.7e9), slotsPerTensorProduct = 0.1;
  constexpr double transforms = 6, bytesPerSlot = 0.1;
  constexpr int64_t mostModes = 32;
  SmallVector<Estimate> estimates;
  auto add = [&](StringRef name, double slots) { estimates.push_back({name, slot * slots}); };

  // cuFFT's transforms, and the launches around them, read and write each padded row three times.
  unsigned largest = log2LargestOnChip(problem.plainKernels);
  bool onChip = problem.log2Size <= largest && !problem.wide;
  add(fftName, transforms * (onChip ? 7 * problem.log2Size + 20 : 48 / bytesPerSlot));
  // Eager keeps its FFT in float32. Under float16, rounding ours would outweigh all other errors.
  if (problem.autocast != "bfloat16" || problem.wide || problem.plainKernels)
    return estimates;
  if (problem.log2Size < largest) {
    double size = std::exp2(std::max(problem.log2Size, log2SmallestOnTensorCores));
    add(tensorFftName, transforms * (slotsPerTensorProduct * 4 * (64 + size / 128) + 30) * size /
                           std::exp2(problem.log2Size));
  }
  if (problem.modes > 0 && problem.modes <= mostModes)
    add(chunkedName, slotsPerTensorProduct * 11 * 64 + 3 * 32);
  return estimates;
}

} // namespace

SmallVector<Estimate> estimatesFor(const ConvolutionClass &problem) {
  SmallVector<Estimate> estimates =
      problem.target == ssmc::Target::Cuda ? onGpu(problem) : onCpu(problem);
  llvm::stable_sort(estimates, [](const Estimate &a, const Estimate &b) {
    return a.picoseconds < b.picoseconds;
  });
  return estimates;
}

} // namespace mlir::ssm
