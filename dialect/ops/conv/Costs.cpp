#include "dialect/ops/conv/Costs.h"

#include "dialect/core/Sampler.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

/// Eager keeps its FFT in float32. Under float16, rounding ours would outweigh all other errors.
bool mayUseTensorCores(LongConvOp conv, const Choice &choice) {
  auto autocast = conv->getParentOfType<ModuleOp>()->getAttrOfType<StringAttr>(autocastAttribute);
  return autocast && autocast == "bfloat16" && !elementOf(conv).isF64() &&
         !choice.target.needsPlainKernels();
}

Term sampleSignal(const Sampler &sampler, unsigned log2Size, Type element) {
  int64_t length = (int64_t(1) << (log2Size - 1)) - 3;
  return sampler.input({2, sampler.rows(2 * length), length}, element);
}

void offerTransforms(Operation *op, Choice &choice) {
  auto conv = dyn_cast<LongConvOp>(op);
  if (!conv)
    return;
  choice.subject = "general filter of length " + std::to_string(shapeOf(conv.getU()).back().hint());
  auto offer = [&](bool tensorCores, double picoseconds) {
    choice.algorithms.push_back(
        {tensorCores ? "tensor-fft" : "fft", picoseconds, [=](OpSite) mutable {
           conv.setTensorCores(tensorCores);
           return SmallVector<Term>();
         }});
  };
  unsigned log2Size = likelyLog2Transform(conv.factors());
  choice.plain = "fft";
  choice.sizeClass = llvm::formatv("convolution in {0} with transforms of 2^{1} points",
                                   dtypeName(elementOf(conv)), log2Size);
  choice.sample = [log2Size, element = elementOf(conv)](const Sampler &sampler) {
    Term u = sampleSignal(sampler, log2Size, element);
    Term k = sampler.input(resized(u.shape(), 0, 1), element);
    return SmallVector{sampler.site.make<LongConvOp>(u.shape(), element, u, k)};
  };

  bool wide = elementOf(conv).isF64();
  if (choice.target == ssmc::Target::Cpu) {
    // This is fitted to `tools/bench --algorithms` on two Xeon cores with AVX-512. A transform
    // slows once its buffers outgrow the L2 cache.
    double outOfCache = std::max(0.0, log2Size - 12.0);
    return offer(false, (wide ? 2 : 1) * (8500 + 550 * outOfCache * outOfCache));
  }

  // cuFFT's transforms, and the launches around them, read and write each padded row three times.
  constexpr double transforms = 6, bytesPerSlot = 0.1;
  unsigned largest = log2LargestOnChip(choice.target);
  double slots = log2Size <= largest && !wide ? 7 * log2Size + 20 : 48 / bytesPerSlot;
  offer(false, picosecondsPerSlot * transforms * slots);
  if (log2Size < largest && mayUseTensorCores(conv, choice)) {
    double size = std::exp2(std::max(log2Size, log2SmallestOnTensorCores));
    slots = (slotsPerTensorProduct * 4 * (64 + size / 128) + 30) * size / std::exp2(log2Size);
    offer(true, picosecondsPerSlot * transforms * slots);
  }
}

} // namespace mlir::ssm
