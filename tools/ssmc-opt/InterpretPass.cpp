// Prints each function's results on its examples, as `@name result0: 1 2.5 (0,-1)`.

#include "dialect/core/Interpreter.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "tools/ssmc-opt/Examples.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "llvm/Support/Format.h"

#include <map>

namespace mlir::ssm {
namespace {

/// Six digits, without rounding noise around zero or the signs of zero and NaN.
auto formatted(double x) {
  return llvm::format("%.6g", std::isnan(x) ? NAN : std::abs(x) < 1e-12 ? 0 : x);
}

void print(StringRef function, StringRef name, ArrayRef<Scalar> elements, bool complex) {
  llvm::outs() << "@" << function << " " << name << ":";
  for (Scalar number : elements) {
    if (complex)
      llvm::outs() << " (" << formatted(number.real()) << "," << formatted(number.imag()) << ")";
    else
      llvm::outs() << " " << formatted(number.real());
  }
  llvm::outs() << "\n";
}

struct InterpretPass : PassWrapper<InterpretPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(InterpretPass)

  StringRef getArgument() const override { return "ssm-test-interpret"; }
  StringRef getDescription() const override {
    return "Print each function's float64 results on example arguments";
  }

  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    fromForward.clear();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(run(function)))
        return signalPassFailure();
    llvm::outs().flush();
  }

  LogicalResult run(func::FuncOp function) {
    auto arguments = exampleArguments(function);
    if (failed(arguments))
      return failure();
    for (auto [index, elements] : llvm::enumerate(*arguments))
      if (Port port = argumentPort(function, index); function.getName() == "forward")
        fromForward[{port.role, port.name}] = elements;
      else if (function.getName() == "backward")
        elements = fromForward.try_emplace({port.role, port.name}, elements).first->second;
    auto results = interpret(function, *arguments);
    if (failed(results))
      return failure();
    for (auto [index, elements, type] : llvm::enumerate(*results, function.getResultTypes())) {
      if (Port port = resultPort(function, index); port.role == Role::Saved)
        fromForward[{port.role, port.name}] = elements;
      else
        print(function.getName(), port.name, elements,
              isa<ComplexType>(getElementTypeOrSelf(type)));
    }
    return success();
  }

  /// The arguments and saved values of @forward, which @backward takes again.
  std::map<std::pair<Role, std::string>, Elements> fromForward;
};

} // namespace

void registerInterpretPass() { PassRegistration<InterpretPass>(); }

} // namespace mlir::ssm
