// Lets the stream pass run the scans on one block of time after another.

#include "dialect/ops/scan/Raise.h"

namespace mlir::ssm {
namespace {

/// A stream's state starts at zero, so it holds the change from the scan's own initial state.
struct CarriedState {
  CarriedState(Term initial, function_ref<Term(ArrayRef<Extent>)> addState)
      : change(addState(initial.shape())), start(initial.to(change.element())),
        before((start + change).to(initial.element())) {}

  Term after(Term last) const { return last.to(start.element()) - start; }

  Term change, start, before;
};

struct StreamedLinearScan : Recurrent::ExternalModel<StreamedLinearScan, LinearScanOp> {
  Axes timeAxes(Operation *op) const {
    int64_t time = cast<LinearScanOp>(op).getAxis();
    return {time, time, -1};
  }
  bool canStream(Operation *op) const {
    return !cast<LinearScanOp>(op).getReverse() && !cast<LinearScanOp>(op).getExclusive();
  }
  StringRef streamableForm(Operation *) const { return "a recurrence that runs forwards in time"; }

  std::pair<Term, Term> advance(Operation *op, ArrayRef<Term> x,
                                function_ref<Term(ArrayRef<Extent>)> addState) const {
    int64_t time = timeAxes(op)[0];
    CarriedState state(x[2], addState);
    Term h = x[0].site.infer<LinearScanOp>(x[0], x[1], state.before, time);
    return {h, state.after(h.pick(time, h.size(time) - 1))};
  }
};

struct StreamedMatrixScan : Recurrent::ExternalModel<StreamedMatrixScan, MatrixScanOp> {
  Axes timeAxes(Operation *op) const {
    Axes axes{2, 2, 2, 2, -1, cast<MatrixScanOp>(op).getErase() ? 2 : -1};
    axes.truncate(op->getNumOperands());
    return axes;
  }
  bool canStream(Operation *) const { return true; }
  StringRef streamableForm(Operation *) const { return "a scan's result for each step"; }

  std::pair<Term, Term> advance(Operation *op, ArrayRef<Term> x,
                                function_ref<Term(ArrayRef<Extent>)> addState) const {
    auto whole = cast<MatrixScanOp>(op);
    CarriedState state(x[4], addState);
    OpSite site = x[0].site;
    auto block = MatrixScanOp::create(*site.builder, site.location, x[2].getType(), x[4].getType(),
                                      x[0], x[1], x[2], x[3], state.before,
                                      whole.getErase() ? Value(x[5]) : Value(), whole.getRates());
    return {site(block.getY()), state.after(site(block.getLast()))};
  }
};

} // namespace

void attachStreaming(MLIRContext &context) {
  LinearScanOp::attachInterface<StreamedLinearScan>(context);
  MatrixScanOp::attachInterface<StreamedMatrixScan>(context);
}

} // namespace mlir::ssm
