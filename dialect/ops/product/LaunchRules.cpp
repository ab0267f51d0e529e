// The verifiers of the ops in Launches.td.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// Checks that a launch's matrices suit a BLAS, and lie inside their buffers.
LogicalResult verifyMatrices(Operation *launch, ssmc::GemmShape shape, int64_t groups) {
  Block &body = launch->getRegion(0).front();
  for (StageOp store : body.getOps<StageOp>())
    if (store.getBody()->getNumArguments() != groups)
      return store.emitOpError("needs one argument for each group of its product");
  // The rows and columns of a, b and c. A bias may have any strides.
  std::array<std::array<int64_t, 2>, 3> sizes{
      {{shape.m, shape.k}, {shape.k, shape.n}, {shape.m, shape.n}}};
  for (auto [x, size] : llvm::zip(body.getOps<MatrixOp>(), sizes)) {
    if ((x.row() != 1 && x.column() != 1) || *llvm::min_element(x.strides()) < 0)
      return x.emitOpError("needs contiguous rows or columns, and no negative stride");
    int64_t last = int64_t(x.getOffset()) + (shape.batch - 1) * x.batch() +
                   (shape.outer - 1) * x.outer() + (groups - 1) * x.group() +
                   (size[0] - 1) * x.row() + (size[1] - 1) * x.column();
    if (last >= countOf(x.getBuffer()))
      return x.emitOpError("reaches outside its buffer");
  }
  return success();
}

} // namespace

LogicalResult GemmLaunch::verifyProblem() { return verifyMatrices(*this, getShape(), getGroups()); }
LogicalResult MmaGemmLaunch::verifyProblem() {
  return verifyMatrices(*this, getShape(), getGroups());
}
LogicalResult MatmulLaunch::verifyProblem() { return verifyMatrices(*this, getShape(), 1); }

} // namespace mlir::ssm
