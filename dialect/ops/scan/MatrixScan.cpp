// The algorithms of `ssm.matrix_scan`. Its kernels store a state only once for each chunk of steps,
// and backward recomputes the others. They have only a first derivative, so the loop remains for
// higher ones.

#include "dialect/ops/scan/MatrixScan.h"
#include "dialect/core/Sampler.h"

#include "dialect/ops/Match.h"
#include "dialect/ops/control/Custom.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

constexpr int64_t mostKeysOnChip = 512;

Decay decayOf(MatrixScanOp op) {
  return op.getRates() ? Decay::Rates : shapeOf(op.getDecay())[3] == 1 ? Decay::Head : Decay::Key;
}

/// The steps between checkpoints. On a CPU, these then take no more elements than the values do.
int64_t checkpointInterval(MatrixScanOp op, ssmc::Target target) {
  if (target == ssmc::Target::Cuda)
    return 64;
  return std::max<int64_t>(16, llvm::PowerOf2Ceil(shapeOf(op.getK())[3].hint()));
}

/// Under autocast, the step sizes that multiply the rates are often a half-precision tensor, or its
/// negative. If so, returns that and the sign: the kernels then move half as many bytes for them.
std::pair<std::optional<Embedded>, double> narrowSteps(MatrixScanOp op) {
  Embedded steps(op.getDecay());
  double factor = 1;
  if (auto product = steps.as<MulOp>())
    for (unsigned side : {0U, 1U})
      if (std::optional<Scalar> number = constantOf(product.getOperand(side));
          number && std::abs(number->real()) == 1) {
        factor = number->real();
        steps = steps.operand(1 - side);
        break;
      }
  if (!steps.as<ConvertOp>() || elementOf(steps.operand(0).value) != elementOf(op.getQ()) ||
      !isHalf(elementOf(op.getQ())))
    return {};
  return {steps.operand(0), factor};
}

std::string describeScan(MatrixScanOp op) {
  ArrayRef<Extent> state = shapeOf(op.getInitial());
  StringRef decays = op.getRates() ? "element" : decayOf(op) == Decay::Head ? "head" : "key";
  return llvm::formatv("{0} of length {1} (a {2} x {3} state, with a decay for each {4})",
                       op.getErase() ? "delta rule" : "matrix scan", shapeOf(op.getQ())[2].hint(),
                       state[2].hint(), state[3].hint(), decays);
}

/// Why the kernels cannot take `op`; empty if they can.
StringRef obstacleToKernels(MatrixScanOp op, const Choice &choice) {
  if (choice.decompose || op->getParentOfType<CustomOp>())
    return "fusion is off, or this is part of a derivative";
  if (choice.target == ssmc::Target::Cuda && shapeOf(op.getK())[3] > mostKeysOnChip)
    return "a head has over 512 keys";
  return "";
}

/// With a decay for each key, the CPU's backward keeps every state of a chunk. From 128 keys on
/// those take megabytes, and whether a shorter chunk repays its checkpoints depends on the caches.
void offerShorterChunks(MatrixScanOp op, int64_t chunk, Choice &choice) {
  if (choice.target != ssmc::Target::Cpu || decayOf(op) != Decay::Key || chunk < 128)
    return;
  choice.roughPicoseconds = 250 * double(shapeOf(op.getK())[3].hint());
  for (int64_t shorter : {chunk / 2, chunk / 4}) {
    auto build = [=](OpSite site) {
      return buildMatrixKernels(op, site, shorter, /*tensorCores=*/false);
    };
    choice.algorithms.push_back(
        {"chunks of " + std::to_string(shorter), 0, build, /*needsTrial=*/true});
  }
}

/// A large one has `heads`, which decide whether they fill the device. Its state stays bounded.
SmallVector<Term> sampleScan(MatrixScanOp op, const Sampler &sampler, int64_t heads) {
  int64_t keys = shapeOf(op.getK())[3].hint(), values = shapeOf(op.getV())[3].hint();
  heads = sampler.isSmall ? 2 : heads;
  int64_t length =
      sampler.isSmall ? Sampler::smallLength : std::max<int64_t>(sampler.rows(heads * values), 256);
  auto like = [&](Value x) {
    return sampler.input({1, heads, length, shapeOf(x)[3].hint()}, elementOf(x));
  };
  Term q = like(op.getQ()), k = like(op.getK()) / std::sqrt(double(keys)), v = like(op.getV());
  Term decay = exp(-exp(like(op.getDecay()) - 3));
  Term initial = sampler.input({1, heads, keys, values}, elementOf(op.getInitial()));
  SmallVector<Term> operands{q, k, v, decay, initial};
  if (op.getErase())
    operands.push_back(k * sigmoid(like(op.getErase())) * 0.5);
  return sampler.remake(op, operands, {v, initial});
}

} // namespace

SmallVector<Term> buildMatrixKernels(MatrixScanOp op, OpSite site, int64_t chunk,
                                     bool tensorCores) {
  site.location = raisedLocation(op, MatrixScanOp::getOperationName());
  auto swapped = [&](Value x) { return site(x).moveAxis(2, 1); };
  SmallVector<Term> inputs{swapped(op.getQ()), swapped(op.getK()), swapped(op.getV()),
                           swapped(op.getDecay()), site(op.getInitial())};
  if (op.getErase())
    inputs.push_back(swapped(op.getErase()));
  if (op.getRates()) {
    Term rates = site(op.getRates());
    if (auto [steps, factor] = narrowSteps(op); steps) {
      inputs[3] = swapped(steps->arranged(site, allAxes(4), shapeOf(op.getDecay())));
      rates = rates * factor;
    }
    inputs.push_back(rates.broadcast(resized(shapeOf(op.getInitial()), 0, 1)));
  }

  MatrixScanForwardOp forward = buildMatrixForward(inputs, decayOf(op), chunk, tensorCores);
  auto gradients = [&](const SmallVector<Term> &, const SmallVector<Term> &g) {
    SmallVector<Term> operands = inputs;
    operands[4] = site(forward.getCheckpoints());
    operands.insert(operands.begin() + 5, g.begin(), g.end());
    return SmallVector<Term>(
        site(buildMatrixBackward(operands, decayOf(op), chunk, tensorCores).getGradients()));
  };
  SmallVector<Term> results =
      withBackward({site(forward.getY()), site(forward.getLast())}, inputs, gradients);
  return {swapped(results[0]), results[1]};
}

void offerMatrixScan(MatrixScanOp op, Choice &choice) {
  choice.subject = describeScan(op);
  choice.obstacle = obstacleToKernels(op, choice);
  if (!choice.obstacle.empty()) {
    choice.algorithms.push_back(
        {"a loop", 0, [=](OpSite site) mutable { return op.decompose(site); }});
    return;
  }
  int64_t chunk = checkpointInterval(op, choice.target);
  choice.algorithms.push_back({"recurrent kernels", 0, [=](OpSite site) {
                                 return buildMatrixKernels(op, site, chunk, /*tensorCores=*/false);
                               }});
  offerShorterChunks(op, chunk, choice);
  offerTensorCores(op, chunk, choice);
  if (op.getRates())
    return;

  ArrayRef<Extent> state = shapeOf(op.getInitial());
  auto heads =
      int64_t(llvm::PowerOf2Ceil(std::clamp<int64_t>((state[0] * state[1]).hint(), 8, 256)));
  choice.plain = "recurrent kernels";
  choice.sizeClass = llvm::formatv(
      "{0} in {1} on about {2} heads of {3} x {4}, with a decay for each {5}",
      op.getErase() ? "delta rule" : "matrix scan", dtypeName(elementOf(op.getQ())), heads,
      state[2].hint(), state[3].hint(), decayOf(op) == Decay::Head ? "head" : "key");
  choice.sample = [=](const Sampler &sampler) { return sampleScan(op, sampler, heads); };
}

} // namespace mlir::ssm
