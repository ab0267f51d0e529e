#include "dialect/core/Interfaces.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

bool tensorsMayAlias(Operation *op) {
  auto function = op->getParentOfType<func::FuncOp>();
  return function && function->getDiscardableAttr(aliasingAttribute);
}

void getValueEffects(Operation *op, Effects &effects) {
  if (!tensorsMayAlias(op))
    return;
  for (OpOperand &operand : op->getOpOperands())
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
  for (OpResult result : op->getResults())
    effects.emplace_back(MemoryEffects::Allocate::get(), result);
}

} // namespace mlir::ssm

using namespace mlir::ssm;

#include "SsmEnums.cpp.inc"
#include "SsmInterfaces.cpp.inc"
