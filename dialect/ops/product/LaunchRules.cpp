// The verifiers and the float64 meanings of the ops in Launches.td.

#include "dialect/launch/Simulator.h"

namespace mlir::ssm {
namespace {

/// Checks that a launch's matrices suit a BLAS, and lie inside their buffers.
LogicalResult verifyMatrices(Operation *launch, GemmShape shape, int64_t groups) {
  Block &body = launch->getRegion(0).front();
  for (StageOp store : body.getOps<StageOp>())
    if (store.getBody()->getNumArguments() != groups)
      return store.emitOpError("needs one argument for each group of its product");
  // The rows and columns of a, b and c. A bias may have any strides.
  std::array<std::array<Extent, 2>, 3> sizes{
      {{shape.m, shape.k}, {shape.k, shape.n}, {shape.m, shape.n}}};
  for (auto [x, size] : llvm::zip(body.getOps<MatrixOp>(), sizes)) {
    if ((x.row() != 1 && x.column() != 1) ||
        llvm::any_of(x.strides(), [](Extent stride) { return stride < 0; }))
      return x.emitOpError("needs contiguous rows or columns, and no negative stride");
    Extent last = x.getOffset() + (shape.batch - 1) * x.batch() + (shape.outer - 1) * x.outer() +
                  (groups - 1) * x.group() + (size[0] - 1) * x.row() + (size[1] - 1) * x.column();
    if (last >= countOf(x.getBuffer()))
      return x.emitOpError("reaches outside its buffer");
  }
  return success();
}

/// The product [batch, m, n] of the first two matrices, for each group.
SmallVector<Term> simulateProducts(SimulatedLaunch &run, GemmShape shape, int64_t groups) {
  auto [batch, m, n, k, outer] = shape;
  Term a = run.read(0, {batch, outer, 1, m, k}), b = run.read(1, {batch, outer, groups, k, n});
  return unstack(contract(a, {0, 4, 3, 1, 5}, b, {0, 4, 3, 5, 2}, {batch, m, n, groups}), 3);
}

} // namespace

LogicalResult GemmLaunch::verifyProblem() { return verifyMatrices(*this, getShape(), getGroups()); }
LogicalResult ThinGemmLaunch::verifyProblem() {
  auto matrices = llvm::to_vector(getBody()->getOps<MatrixOp>());
  bool alongN = cast<StageOp>(getBody()->back()).getInner() == 2;
  if ((alongN ? matrices[1].column() : matrices[0].row()) != 1)
    return emitOpError("needs an operand that is contiguous along its stage's runs");
  return verifyMatrices(*this, getShape(), getGroups());
}
LogicalResult MmaGemmLaunch::verifyProblem() {
  return verifyMatrices(*this, getShape(), getGroups());
}
LogicalResult HopperGemmLaunch::verifyProblem() {
  return verifyMatrices(*this, getShape(), getGroups());
}
LogicalResult MatmulLaunch::verifyProblem() { return verifyMatrices(*this, getShape(), 1); }

void GemmLaunch::simulate(SimulatedLaunch &run) {
  run.store(0, simulateProducts(run, getShape(), getGroups()));
}
void ThinGemmLaunch::simulate(SimulatedLaunch &run) {
  run.store(0, simulateProducts(run, getShape(), getGroups()));
}
void MmaGemmLaunch::simulate(SimulatedLaunch &run) {
  run.store(0, simulateProducts(run, getShape(), getGroups()));
}
void HopperGemmLaunch::simulate(SimulatedLaunch &run) {
  run.store(0, simulateProducts(run, getShape(), getGroups()));
}
void MatmulLaunch::simulate(SimulatedLaunch &run) {
  auto [batch, m, n, k, outer] = getShape();
  Term c = simulateProducts(run, getShape(), 1)[0].reshape({batch, 1, 1, m, n});
  run.write(2, run.buffers.size() == 4 ? c + run.read(3, {1, 1, 1, m, n}).broadcast(c.shape()) : c);
}

} // namespace mlir::ssm
