// Replaces @forward by the function from its inputs and its results' cotangents to its gradients.
// That is a model like any other, whose backward is the double backward of the first.

#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/differentiate/Reverse.h"
#include "passes/functionalize/Status.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_DERIVE
#include "SsmPasses.h.inc"

namespace {

LogicalResult derive(func::FuncOp function, unsigned order, bool repeatChecks) {
  unsigned inputs = function.getNumArguments(), outputs = function.getNumResults();
  if (failed(appendGradients(function)))
    return failure();
  for (SignatureEdit edit(function);
       unsigned index : llvm::seq(inputs, function.getNumArguments())) {
    Port port = argumentPort(function, index);
    port.name = llvm::formatv("cotangent{0}.{1}{2}", order,
                              port.role == Role::UpdateCotangent ? "update." : "", port.name);
    port.role = Role::Input;
    port.kind = "input";
    port.requiresGrad = port.transient = true;
    edit.setArgumentPort(index, port);
  }
  for (SignatureEdit edit(function);
       unsigned index : llvm::seq(outputs, function.getNumResults())) {
    Port port = resultPort(function, index).as(Role::Output);
    port.name = llvm::formatv("gradient{0}.{1}", order, port.name);
    edit.setResultPort(index, port);
  }
  Status status(function->getParentOfType<ModuleOp>());
  for (unsigned index : llvm::seq(outputs))
    if (repeatChecks && resultPort(function, index).role == Role::Status)
      status.takeResult(function, index);
  eraseResults(function, 0, outputs);
  status.takeChecks(function.front());
  status.addResult(function, "status.gradient" + Twine(order));

  simplify(function);
  // The call that is being differentiated has made its exchanges, so those without a use can go.
  eraseUnused(function, /*keepsExchanges=*/false);
  eraseArgumentsIf(function, [](Value argument) { return argument.use_empty(); });
  return success();
}

struct Derive : impl::DeriveBase<Derive> {
  using DeriveBase::DeriveBase;

  LogicalResult run(ModuleOp module) override {
    for (auto function : module.getOps<func::FuncOp>())
      for (unsigned order : llvm::seq_inclusive<unsigned>(1, std::max<unsigned>(times, 1)))
        if (failed(derive(function, order, repeatChecks)))
          return failure();
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
