// What the scans add to the passes.

#include "dialect/ops/scan/MatrixScan.h"
#include "dialect/ops/scan/Raise.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

void offerLoop(Operation *op, Choice &choice) {
  if (!isa<FeedbackScanOp>(op))
    return;
  choice.subject = "scan of a matrix state";
  choice.obstacle = obstacleToMatrixScan(op);
  choice.algorithms.push_back(
      {"a loop", 0, [op](OpSite site) { return cast<Composite>(op).decompose(site); }});
}

void offerLinearScan(Operation *op, Choice &choice) {
  if (auto sums = dyn_cast<LogCumSumExpOp>(op)) {
    choice.subject = "logcumsumexp";
    choice.algorithms.push_back({"a running maximum and a scan", 0,
                                 [sums](OpSite site) mutable { return sums.decompose(site); }});
  } else if (auto scan = dyn_cast<LinearScanOp>(op)) {
    choice.subject =
        "linear recurrence of " + std::to_string(shapeOf(scan)[scan.getAxis()].hint()) + " steps";
    choice.obstacle = obstacleToMatrixScan(op);
    choice.algorithms.push_back(
        {choice.obstacle.empty() ? "an elementwise scan" : "a scan that stores every state", 0,
         [](OpSite) { return SmallVector<Term>(); }});
  }
}

void addScanPatterns(RewritePatternSet &patterns) {
  addMatrixScanPatterns(patterns);
  addLogSpacePatterns(patterns);
}

void offerScans(Operation *op, Choice &choice) {
  offerLinearScan(op, choice);
  offerLoop(op, choice);
  if (auto matrix = dyn_cast<MatrixScanOp>(op))
    offerMatrixScan(matrix, choice);
}

} // namespace

const Family scanFamily{.raiseFunction = raiseLoops,
                        .addRaisingPatterns = addScanPatterns,
                        .offerAlgorithms = offerScans,
                        .attachInterfaces = streamScans};

} // namespace mlir::ssm
