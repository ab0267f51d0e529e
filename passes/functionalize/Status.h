// Folds a function's checks into one result: the number of the first that fails, or zero.
#pragma once

#include "dialect/Ops.h"
#include "dialect/Port.h"

namespace mlir::ssm {

class Status {
public:
  void add(CheckOp op, Term holds);
  /// Whether `holds`, and every check so far.
  Term andNoFailure(Term holds) const;
  /// Does nothing if there were no checks.
  void addResult(func::FuncOp function) const;

private:
  /// The number of the first failure so far; larger than any if there is none.
  Term first;
  SmallVector<Attribute> descriptions;
};

} // namespace mlir::ssm
