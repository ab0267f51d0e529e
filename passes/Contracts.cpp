#include "passes/Contracts.h"

#include "dialect/launch/Schedule.h"

namespace mlir::ssm {
namespace {

/// What is wrong with `op`; empty if nothing is.
StringRef breach(Operation &op, Contract contract) {
  if (contract == Contract::Scheduled)
    contract = Contract::Real;
  if (contract <= Contract::Real) {
    if (contract == Contract::Real && isa<ScheduleOp>(op))
      return "";
    if (isa<CustomOp>(op))
      return contract == Contract::Real ? "steers gradients; run ssm-differentiate first" : "";
    if (isa<Composite>(op))
      return contract == Contract::Real ? "has no algorithm; run ssm-choose first" : "";
    // A check in a custom backward stays an op until a derivative that runs it is built.
    bool deferred = isa<CheckOp>(op) && isa<CustomOp>(op.getParentOp());
    if (!isa<Computation, Evaluated>(op) && !op.hasTrait<OpTrait::IsTerminator>() && !deferred)
      return "is not a computation on values; run ssm-functionalize first";
    if (contract == Contract::Real &&
        (llvm::any_of(op.getOperands(), isComplex) || llvm::any_of(op.getResults(), isComplex)))
      return "is complex; run ssm-lower-complex first";
    return "";
  }
  if (!isa<Launch, AllocOp, TapeOp, func::ReturnOp>(op))
    return "is not a launch or a buffer; run ssm-fuse first";
  if (contract == Contract::Planned && isa<AllocOp, TapeOp>(op) && !op.hasAttr("at"))
    return "has no place; run ssm-plan first";
  return "";
}

} // namespace

LogicalResult verifyContract(ModuleOp module, Contract contract) {
  if (contract == Contract::Any)
    return success();
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock())
      return function.emitOpError("must have exactly one block");
    if (contract == Contract::Scheduled && !hasLayouts(function))
      return function.emitOpError(
          "has no schedule with layouts; run ssm-group and ssm-layout first");
    auto check = [&](Operation *op) {
      if (StringRef problem = breach(*op, contract); !problem.empty())
        return WalkResult(op->emitOpError(problem));
      // The verifier of a launch or a schedule checks what lies inside it.
      return isa<Launch, ScheduleOp>(op) ? WalkResult::skip() : WalkResult::advance();
    };
    if (function.getBody().walk<WalkOrder::PreOrder>(check).wasInterrupted())
      return failure();
  }
  return success();
}

} // namespace mlir::ssm
