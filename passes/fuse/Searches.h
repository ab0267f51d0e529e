// A search is some argmax ops over scores of one product, in a launch that stores neither.
#pragma once

#include "dialect/ops/search/Score.h"

namespace mlir::ssm {

struct Search {
  SmallVector<ArgmaxOp, 2> results;
  Score score; ///< That of the first. The others differ only in their pointwise ops.

  /// The scores, and the operands of their product.
  SmallVector<Value> operands() const;
};

class Searches {
public:
  /// Gives each search its own copy of its ops, and expands every other argmax, or without `join`
  /// all of them.
  Searches(func::FuncOp function, bool join);

  /// The search whose first result `op` is; the others follow that at once.
  const Search *of(Operation *op) const;
  /// Whether `op` is computed only within a search.
  bool holds(Operation *op) const { return inner.contains(op); }

private:
  void add(Search search);

  DenseMap<Operation *, Search> searches;
  DenseSet<Operation *> inner;
};

} // namespace mlir::ssm
