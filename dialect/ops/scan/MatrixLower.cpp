// Lowers the two kernel ops of the matrix scan. Their kernels have no stages, and read every
// operand in place.

#include "dialect/launch/Simulator.h"
#include "dialect/ops/recurrence/Sequence.h"
#include "dialect/ops/scan/MatrixScan.h"

#include "common/matrix_scan.h"

namespace mlir::ssm {
namespace {

FusionRules readsInPlace(Operation *op) {
  return {.epilogue = Epilogue::None,
          .storedOperands = op->getNumOperands(),
          .rowMajorResult = true,
          .operandsFollowResult = true};
}

/// The arguments of a launch, which start with what forward and backward both read.
template <class Op>
class MatrixArguments {
public:
  MatrixArguments(LaunchBuilder &launches, Op op) : launches(launches), op(op) {
    for (Value x : op->getOperands().take_front(4))
      steps(x);
    extra(op.getExtra(), all[1]);
  }

  void steps(Value x) {
    SequenceOp sequence = states(x);
    sequence.setStrides({sequence.batch(), sequence.step(), sequence.head()});
  }

  SequenceOp states(Value x) {
    return all.emplace_back(sequenceArgument(launches, x, /*written=*/x.getDefiningOp() == op));
  }

  /// Adds erase, the rates or their gradient. Without one, another argument stands in.
  void extra(Value x, SequenceOp standIn) {
    if (!x) {
      all.push_back(standIn.clone());
    } else if (op.getMode() == Decay::Rates) {
      SequenceOp rates = states(x);
      rates.setStrides({0, rates.head(), rates.step()});
    } else {
      steps(x);
    }
  }

  template <class Recurrent, class OnTensorCores>
  void launch(MatrixScanShape sizes) {
    op.getTensorCores() ? launchAs<OnTensorCores>(sizes, 5) : launchAs<Recurrent>(sizes, 4);
  }

  SmallVector<SequenceOp> all;

private:
  template <class LaunchOp>
  void launchAs(MatrixScanShape sizes, unsigned log2FewestKeys) {
    IntegerAttr paddedKeys;
    if (launches.target == ssmc::Target::Cuda)
      paddedKeys = Builder(op.getContext())
                       .getI64IntegerAttr(int64_t(1) << log2Ceiling(sizes.keys, log2FewestKeys));
    launches.launch<LaunchOp>(op.getLoc(), llvm::to_vector_of<Operation *>(all), op.getMode(),
                              op.getExtra() && op.getMode() != Decay::Rates, paddedKeys, sizes);
  }

  LaunchBuilder &launches;
  Op op;
};

/// A launch of either kernel, in terms of the op that it came from.
class SimulatedMatrixScan {
public:
  template <class LaunchOp>
  SimulatedMatrixScan(SimulatedLaunch &run, LaunchOp launch)
      : run(run), sizes(launch.getShape()), mode(launch.getMode()), erases(launch.getErases()),
        operands{steps(0, sizes.keys), steps(1, sizes.keys), steps(2, sizes.values),
                 steps(3, countDecays(mode, sizes))} {}

  void forward() {
    operands.push_back(run.read(5, stackedStates(sizes)));
    addExtra();
    auto op = buildMatrixForward(operands, mode, sizes.chunk > 0 ? sizes.chunk : sizes.length);
    write(6, op.getY(), true);
    write(7, op.getLast(), false);
    if (sizes.chunk > 0)
      write(8, op.getCheckpoints(), false);
  }

  void backward() {
    operands.append({run.read(5, stackedStates(sizes, countChunks(sizes))), steps(6, sizes.values),
                     run.read(7, stackedStates(sizes))});
    addExtra();
    ResultRange gradients = buildMatrixBackward(operands, mode, sizes.chunk).getGradients();
    for (unsigned which : llvm::seq(4U))
      write(8 + which, gradients[which], true);
    write(13, gradients[4], false);
    if (gradients.size() > 5)
      write(12, gradients[5], erases);
  }

private:
  Term steps(unsigned buffer, int64_t features) const {
    return run.read(buffer, {sizes.batch, sizes.heads, sizes.length, features}).moveAxis(2, 1);
  }

  void addExtra() {
    if (mode == Decay::Rates)
      operands.push_back(run.read(4, resized(stackedStates(sizes), 0, 1)));
    else if (erases)
      operands.push_back(steps(4, sizes.keys));
  }

  void write(unsigned buffer, Value result, bool hasSteps) const {
    Term x = operands[0].site(result);
    run.write(buffer, hasSteps ? x.moveAxis(1, 2) : x);
  }

  SimulatedLaunch &run;
  MatrixScanShape sizes;
  Decay mode;
  bool erases;
  SmallVector<Term> operands;
};

} // namespace

FusionRules MatrixScanForwardOp::fusionRules() { return readsInPlace(*this); }
FusionRules MatrixScanBackwardOp::fusionRules() { return readsInPlace(*this); }

void MatrixScanForwardOp::lower(LaunchBuilder &launches, const Group &) {
  MatrixScanShape sizes = matrixSizes(*this);
  MatrixArguments arguments(launches, *this);
  arguments.states(getInitial());
  arguments.steps(getY());
  SequenceOp last = arguments.states(getLast());
  // The schedule names every result, whether or not anything reads it.
  if (llvm::all_of(getCheckpoints().getUsers(), llvm::IsaPred<MemberOp, LayoutOp>)) {
    sizes.chunk = 0;
    arguments.all.push_back(last.clone());
  } else {
    arguments.states(getCheckpoints());
  }
  arguments.launch<MatrixScanLaunch, TensorScanLaunch>(sizes);
}

void MatrixScanBackwardOp::lower(LaunchBuilder &launches, const Group &) {
  MatrixArguments arguments(launches, *this);
  arguments.states(getCheckpoints());
  arguments.steps(getDy());
  arguments.states(getDlast());
  for (Value gradient : getGradients().take_front(4))
    arguments.steps(gradient);
  SequenceOp dk = arguments.all.end()[-3];
  arguments.extra(getExtra() ? getGradients().back() : Value(), dk);
  arguments.states(getGradients()[4]);
  arguments.launch<MatrixScanBackwardLaunch, TensorScanBackwardLaunch>(matrixSizes(*this));
}

void MatrixScanLaunch::simulate(SimulatedLaunch &run) { SimulatedMatrixScan(run, *this).forward(); }

void MatrixScanBackwardLaunch::simulate(SimulatedLaunch &run) {
  SimulatedMatrixScan(run, *this).backward();
}

void TensorScanLaunch::simulate(SimulatedLaunch &run) { SimulatedMatrixScan(run, *this).forward(); }

void TensorScanBackwardLaunch::simulate(SimulatedLaunch &run) {
  SimulatedMatrixScan(run, *this).backward();
}

} // namespace mlir::ssm
