// The algorithms of `ssm.matrix_scan` on a GPU's tensor cores. Each is offered only where it counts
// fewer instructions and bytes than the recurrent kernels. The counts are for forward and backward
// of one step of one head. They follow the kernels' headers, and have never been measured.

#include "dialect/ops/Match.h"
#include "dialect/ops/recurrence/Mlstm.h"
#include "dialect/ops/scan/MatrixScan.h"

namespace mlir::ssm {
namespace {

constexpr int64_t mostKeysOnTensorCores = 256;

/// Whether the model wrote `decay` as an exponential or as a positive constant. Only then is its
/// logarithm known: any other decay may be zero or negative.
bool hasLogarithm(Value decay) {
  if (!isa<FloatType>(elementOf(decay)))
    return false;
  if (std::optional<Scalar> constant = constantOf(decay))
    return constant->real() > 0;
  Operation *op = decay.getDefiningOp();
  if (isa_and_present<ArrangeOp, ReshapeOp, SliceOp, ConvertOp>(op))
    return hasLogarithm(op->getOperand(0));
  return isa_and_present<ExpOp>(op);
}

/// That logarithm, in float64.
Term logarithmOf(Value decay, OpSite site) {
  Type exact = site.builder->getF64Type();
  if (std::optional<Scalar> constant = constantOf(decay))
    return site.constant(shapeOf(decay), exact, std::log(constant->real()));
  Operation *op = decay.getDefiningOp();
  if (isa<ExpOp>(op))
    return site(op->getOperand(0)).to(exact);
  Term inner = logarithmOf(op->getOperand(0), site);
  return isa<ConvertOp>(op) ? inner : site.remake(op, Value(inner), shapeOf(decay), exact);
}

/// With a decay for each head, the scan is an mLSTM's attention with an input gate of one and no
/// normaliser.
SmallVector<Term> buildChunkwiseScan(MatrixScanOp op, OpSite site, ssmc::Target target) {
  site.location = raisedLocation(op, MatrixScanOp::getOperationName());
  Term v = site(op.getV()), initial = site(op.getInitial());
  Term level = levelOf(logarithmOf(op.getDecay(), site).pick(3, 0), initial.element());
  Term firstDecay = exp(-level.pick(timeAxis, 0).to(initial.element()));
  // The mLSTM's state is transposed, and has one more row for its normaliser.
  initial = (initial * firstDecay.spread({2, 3}, initial.shape())).moveAxis(3, 2).pad(2, 0, 1);
  auto sums = attendInChunks(site(op.getQ()), site(op.getK()), v, {level, level, initial}, target);
  return {sums[0].to(v.element()), sums[2].slice(2, 0, v.size(3)).moveAxis(3, 2)};
}

/// Counts in slots, the unit of `picosecondsPerSlot`.
class MatrixScanCosts {
public:
  explicit MatrixScanCosts(MatrixScanOp op)
      : keys(double(shapeOf(op.getK())[3].hint())), values(double(shapeOf(op.getV())[3].hint())),
        decays(double(shapeOf(op.getDecay())[3].hint())), erases(op.getErase() ? 1 : 0) {}

  /// One kernel does nearly all the work, so its traffic and its arithmetic overlap.
  double recurrent(int64_t chunk) const {
    double arithmetic = paddedKeys(16) * values * (28 + 8 * erases);
    return std::max(arithmetic, leastBytes(chunk) * slotsPerByte);
  }

  /// Records are written twice and read three times. A tile's state and cotangent take 8 bytes an
  /// element.
  double tiled(int64_t chunk) const {
    double padded = paddedKeys(32), state = padded * values;
    double bytes = leastBytes(chunk) + keyBytes() + 5 * 2 * (2 + erases) * padded + 8 * state / 16;
    return bytes * slotsPerByte + padded * (190 + 120 * erases) +
           state * (9 + 4 * erases) * slotsPerTensorProduct;
  }

  /// Two passes make states, and four read them. Those compare each step with 64 others.
  double chunkwise() const {
    double depth = paddedKeys(64), width = std::max(values, 64.0);
    double bytes = 6 * 4 * (keys + values) + 8 * 2 * keys * values / 64;
    double products = 6 * depth * width + 4 * 64 * (depth + width);
    return bytes * slotsPerByte + products * slotsPerTensorProduct + 4 * 64 * 20;
  }

  /// For each element of y.
  double picoseconds(double slots) const { return slots * picosecondsPerSlot / values; }

private:
  static constexpr double slotsPerByte = 10;

  double paddedKeys(double fewest) const {
    return std::max(double(llvm::PowerOf2Ceil(uint64_t(keys))), fewest);
  }
  double keyBytes() const { return 2 * (2 + erases) * keys + 4 * decays; }
  /// Each operand is read twice and has a gradient; y, dy and the checkpoints add to that.
  double leastBytes(int64_t chunk) const {
    return 3 * keyBytes() + 5 * 2 * values + 2 * 4 * keys * values / double(chunk);
  }

  double keys, values, decays, erases;
};

} // namespace

void offerTensorCores(MatrixScanOp op, int64_t recurrentChunk, Choice &choice) {
  if (choice.target == ssmc::Target::Cpu || op.getRates())
    return;
  if (choice.target.needsPlainKernels() || !isHalf(elementOf(op.getQ()))) {
    choice.obstacle = choice.target.needsPlainKernels() ? "tensor cores need sm_80"
                                                        : "tensor cores need half precision";
    return;
  }
  MatrixScanCosts costs(op);
  double recurrent = costs.recurrent(recurrentChunk);
  auto offer = [&](const char *name, double slots, decltype(Algorithm::build) build) {
    if (slots >= recurrent)
      return;
    choice.algorithms.front().picoseconds = costs.picoseconds(recurrent);
    choice.algorithms.push_back({name, costs.picoseconds(slots), std::move(build)});
  };

  Extent keys = shapeOf(op.getK())[3];
  choice.obstacle = keys > mostKeysOnTensorCores ? "a head has over 256 keys"
                                                 : "tensor cores are counted to be no faster";
  if (keys <= mostKeysOnTensorCores) {
    // The checkpoints then take no more memory than twice the values.
    auto chunk = std::max<int64_t>(64, int64_t(llvm::PowerOf2Ceil(keys.hint())));
    offer("tensor-core tiles", costs.tiled(chunk),
          [=](OpSite site) { return buildMatrixKernels(op, site, chunk, /*tensorCores=*/true); });
  }
  if (op.getErase() || shapeOf(op.getDecay())[3] != 1 || !hasLogarithm(op.getDecay()) ||
      !obstacleToChunks(op.getK(), op.getV(), choice.target).empty())
    return;
  auto chunkwise = [op](ssmc::Target target) {
    return [=](OpSite site) { return buildChunkwiseScan(op, site, target); };
  };
  offer("chunkwise kernels", costs.chunkwise(), chunkwise(choice.target.portable()));
  if (choice.target.isHopper)
    choice.algorithms.push_back({"hopper", 0, chunkwise(choice.target), /*needsTrial=*/true});
}

} // namespace mlir::ssm
