// Prints each function's results on its examples, as `@name result0: 1 2.5 (0,-1)`.

#include "dialect/core/Interpreter.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "llvm/Support/Format.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_INTERPRETPASS
#include "ToolPasses.h.inc"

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

struct InterpretPass : impl::InterpretPassBase<InterpretPass> {
  LogicalResult run(ModuleOp module) override {
    PortValues fromForward; // @backward takes the arguments and saved values of @forward again.
    for (auto function : module.getOps<func::FuncOp>()) {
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
      for (auto [index, elements, value] : llvm::enumerate(*results, returnedBy(function)))
        if (Port port = resultPort(function, index); port.role == Role::Saved)
          fromForward[{port.role, port.name}] = elements;
        else
          print(function.getName(), port.name, elements, isComplex(value));
    }
    llvm::outs().flush();
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
