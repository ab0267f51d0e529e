// The rules of the op in ExchangeOps.td.

#include "dialect/Ops.h"

namespace mlir::ssm {

Elements ExchangeOp::evaluate(ArrayRef<Elements::const_pointer> operands) {
  return {operands[0], operands[0] + countOf(getSource())};
}

Value ExchangeOp::pullBack(unsigned, Term) { return {}; }

} // namespace mlir::ssm
