// Builds a function that stands for one op, on which its algorithms are compared and timed.
#pragma once

#include "dialect/core/Port.h"
#include "dialect/core/Target.h"
#include "dialect/core/Term.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {

class Sampler {
public:
  /// `site` is inside `function`. A small sample is for comparing, and a large one for timing.
  Sampler(func::FuncOp function, OpSite site, ssmc::Target target, bool isSmall)
      : site(site), isSmall(isSmall), function(function), target(target) {}

  /// A new argument with a gradient. A trial fills it with standard normal numbers.
  Term input(ArrayRef<Extent> shape, Type element) const {
    Port port = Port::dense(Role::Input, "x" + std::to_string(function.getNumArguments()), shape);
    port.kind = "input";
    port.requiresGrad = true;
    return site(addArgument(function, tensorType(shape, element), port));
  }

  /// A length that ends in a partial tile, whatever the tiles' size.
  static constexpr int64_t smallLength = 147;

  /// How many independent rows of so many elements the sample has. A large one fills the device.
  int64_t rows(int64_t elements) const {
    int64_t most = target == ssmc::Target::Cuda ? 1 << 22 : 1 << 19;
    return isSmall ? 3 : std::max<int64_t>(most / elements, 1);
  }

  /// The results of an op like `op`, but with these operands and these shapes of results.
  SmallVector<Term> remake(Operation *op, ArrayRef<Term> operands, ArrayRef<Term> shapes) const {
    Operation *copy = site.builder->cloneWithoutRegions(*op);
    copy->setOperands(llvm::to_vector_of<Value>(operands));
    for (auto [result, like] : llvm::zip_equal(copy->getResults(), shapes))
      result.setType(like.getType());
    return SmallVector<Term>(site(copy->getResults()));
  }

  const OpSite site;
  const bool isSmall;

private:
  mutable func::FuncOp function;
  ssmc::Target target;
};

} // namespace mlir::ssm
