// The verifiers of the ops in Ops.td. They prove that no stage leaves its buffers.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

LogicalResult verifyAccess(Access op, Value buffer, int64_t furthest = 0) {
  ArrayRef<int64_t> sizes = cast<StageOp>(op->getParentOp()).getSizes();
  if (op.getStrides().size() != sizes.size())
    return op.emitOpError("needs one stride for each axis of its stage");
  auto lowest = int64_t(op.getOffset()), highest = lowest;
  (furthest < 0 ? lowest : highest) += furthest;
  for (auto [size, stride] : llvm::zip_equal(sizes, op.getStrides()))
    (stride < 0 ? lowest : highest) += (size - 1) * stride;
  if (buffer && (lowest < 0 || highest >= countOf(buffer)))
    return op.emitOpError("reaches outside its buffer");
  return success();
}

} // namespace

LogicalResult LoadOp::verify() { return verifyAccess(*this, getBuffer()); }
LogicalResult LookupOp::verify() {
  return verifyAccess(*this, getBuffer(), int64_t(getStep()) * (int64_t(getCount()) - 1));
}
LogicalResult StoreOp::verify() { return verifyAccess(*this, getBuffer()); }
LogicalResult PositionOp::verify() { return verifyAccess(*this, {}); }

ParamOp KernelOp::condition() {
  return getConditional() && !getBody()->empty() ? dyn_cast<ParamOp>(getBody()->back()) : ParamOp();
}

LogicalResult KernelOp::verifyRegions() {
  if (getConditional() && !(condition() && condition().getBuffer()))
    return emitOpError("needs a buffer as its condition");
  bool tiled = getAlgorithm() == "in_tiles";
  for (Operation &op : *getBody())
    if (!isa<ParamOp>(op) && !(tiled ? isa<AllocOp, KernelOp>(op) : isa<StageOp>(op)))
      return op.emitOpError("is not an argument of a template");
  if (getCut().value_or(ArrayRef<int64_t>()).size() !=
      (isa<KernelOp>((*this)->getParentOp()) ? 3 : 0))
    return emitOpError("needs a cut of three numbers within in_tiles, and none elsewhere");
  return success();
}

LogicalResult StageOp::verifyRegions() {
  if (getSizes().size() != getCoordinates().size() || getInner() > 2 ||
      llvm::any_of(getCoordinates(), [](int64_t c) { return c < 0 || c > 2; }))
    return emitOpError("needs a coordinate from 0 to 2 for each axis");
  if (llvm::count(getCoordinates(), getInner()) > 1)
    return emitOpError("has several axes in its inner coordinate");
  for (Operation &op : getBody()->without_terminator())
    if (!isa<Access, Pointwise, ConstantOp>(op) || llvm::any_of(op.getResults(), [](Value result) {
          return rankOf(result) != 0 || isComplex(result);
        }))
      return op.emitOpError("is not an operation on one real element");
  return success();
}

} // namespace mlir::ssm
