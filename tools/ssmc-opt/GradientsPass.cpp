// Checks each function's first and second derivatives against central differences in float64.

#include "dialect/core/Interpreter.h"
#include "passes/differentiate/Reverse.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_GRADIENTSPASS
#include "ToolPasses.h.inc"

namespace {

constexpr double step = 1e-5, tolerance = 1e-6;

/// A copy that also returns the gradient of every inexact argument. Ports are named by position.
OwningOpRef<func::FuncOp> withGradients(func::FuncOp function) {
  func::FuncOp copy = function.clone();
  copy.removeResAttrsAttr();
  for (SignatureEdit edit(copy); BlockArgument argument : copy.getArguments()) {
    Port port = argumentPort(copy, argument.getArgNumber());
    port.name = "arg" + std::to_string(argument.getArgNumber());
    port.requiresGrad = isInexact(elementOf(argument));
    edit.setArgumentPort(argument.getArgNumber(), port);
  }
  (void)appendGradients(copy); // On failure it reports an error, and the check fails too.
  return copy;
}

/// Compares the gradients that `joint` appends to `function` with the slopes of the loss
/// Re sum conj(cotangent) * result, along each real and imaginary part of each argument. The
/// arguments of `function` from `zeroFrom` on are zero.
LogicalResult check(func::FuncOp function, func::FuncOp joint, StringRef order,
                    unsigned zeroFrom = UINT_MAX) {
  auto examples = exampleArguments(joint);
  if (failed(verify(joint)) || failed(examples))
    return failure();
  SmallVector<Elements> &arguments = *examples;
  unsigned inputs = function.getNumArguments(), outputs = function.getNumResults();
  for (unsigned index = zeroFrom; index < inputs; ++index)
    llvm::fill(arguments[index], 0);
  llvm::StringMap<Elements> cotangents, gradients;
  // A result that takes no cotangent claims to be constant, whatever its weight in the loss.
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    cotangents[resultPort(joint, index).name].assign(countOf(shapeOf(type)), 1);
  for (unsigned index : llvm::seq(inputs, joint.getNumArguments()))
    cotangents[argumentPort(joint, index).name] = arguments[index];
  SmallVector<Elements> results = *interpret(joint, arguments);
  for (unsigned index : llvm::seq(outputs, joint.getNumResults()))
    gradients[resultPort(joint, index).name] = results[index];

  auto loss = [&] {
    double total = 0;
    auto values = *interpret(function, ArrayRef(arguments).take_front(inputs));
    for (auto [index, elements] : llvm::enumerate(values))
      for (auto [g, y] : llvm::zip(cotangents[resultPort(joint, index).name], elements))
        total += (std::conj(g) * y).real();
    return total;
  };
  auto slope = [&](Scalar &x, Scalar direction) {
    Scalar centre = std::exchange(x, x + step * direction);
    double above = loss();
    x = centre - step * direction;
    double below = loss();
    x = centre;
    return direction * (above - below) / (2 * step);
  };

  for (BlockArgument argument : function.getArguments()) {
    Port port = argumentPort(joint, argument.getArgNumber());
    if (!port.requiresGrad)
      continue;
    Elements &gradient = gradients[port.name];
    gradient.resize(countOf(argument)); // A gradient that is absent claims to be zero.
    for (auto [at, x, actual] : llvm::enumerate(arguments[argument.getArgNumber()], gradient)) {
      Scalar expected = slope(x, 1) + (isComplex(argument) ? slope(x, {0, 1}) : 0);
      if (!(std::abs(actual - expected) <= tolerance * (1 + std::abs(expected))))
        return emitError(function.getLoc())
               << llvm::formatv(
                      "{0} derivative by {1}[{2}] is ({3:f6}, {4:f6}), but differences give "
                      "({5:f6}, {6:f6})",
                      order, port.name, at, actual.real(), actual.imag(), expected.real(),
                      expected.imag())
                      .str();
    }
  }
  return success();
}

struct GradientsPass : impl::GradientsPassBase<GradientsPass> {
  LogicalResult run(ModuleOp module) override {
    bool agree = true;
    for (auto function : module.getOps<func::FuncOp>()) {
      OwningOpRef<func::FuncOp> first = withGradients(function), second = withGradients(*first);
      agree &= succeeded(check(function, *first, "first")) &&
               succeeded(check(*first, *second, "second")) &&
               succeeded(check(*first, *second, "at zero cotangents, the second",
                               function.getNumArguments()));
    }
    return success(agree);
  }
};

} // namespace
} // namespace mlir::ssm
