// Folds a function's checks into one result: the number of the first that fails, or zero.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

class Status {
public:
  Status() = default;
  /// Numbers its checks after those that the module has already.
  explicit Status(ModuleOp module);

  void add(CheckOp op, Term holds);
  /// Adds and erases the checks among `ops`, which a custom backward has left there.
  void takeChecks(llvm::iterator_range<Block::iterator> ops);
  /// Adds the checks of the status that the function has as this result.
  void takeResult(func::FuncOp function, unsigned index);

  /// Whether `holds`, and every check so far.
  Term andNoFailure(Term holds) const;
  /// Does nothing if there were no checks.
  void addResult(func::FuncOp function, const Twine &name) const;

private:
  void join(Term number);

  /// The number of the first failure so far; larger than any if there is none.
  Value first;
  SmallVector<Attribute> descriptions;
};

} // namespace mlir::ssm
