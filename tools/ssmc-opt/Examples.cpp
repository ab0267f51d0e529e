#include "tools/ssmc-opt/ToolPasses.h"

#include "llvm/Support/xxhash.h"

#include <random>

namespace mlir::ssm {
namespace {

Elements elementsOf(DenseElementsAttr given) {
  Elements elements;
  Type element = given.getElementType();
  if (isa<ComplexType>(element))
    for (const auto &number : given.getValues<std::complex<APFloat>>())
      elements.emplace_back(number.real().convertToDouble(), number.imag().convertToDouble());
  else if (isa<FloatType>(element))
    for (const APFloat &number : given.getValues<APFloat>())
      elements.emplace_back(number.convertToDouble());
  else
    for (const APInt &number : given.getValues<APInt>())
      elements.push_back(roundTo(element, double(number.getSExtValue())));
  return elements;
}

Elements drawElements(Value argument, const Port &port) {
  std::mt19937_64 engine(llvm::xxh3_64bits(port.name) + unsigned(port.role));
  auto draw = [&] { return 0.1 + 0.8 * std::ldexp(double(engine()), -64); };
  Elements elements(countOf(argument));
  for (Scalar &number : elements) {
    number = {draw(), isComplex(argument) ? draw() : 0};
    if (!isInexact(elementOf(argument)))
      number = roundTo(elementOf(argument), std::round(number.real()));
  }
  return elements;
}

} // namespace

FailureOr<SmallVector<Elements>> exampleArguments(func::FuncOp function) {
  SmallVector<Elements> arguments;
  for (BlockArgument argument : function.getArguments()) {
    unsigned index = argument.getArgNumber();
    auto given = function.getArgAttrOfType<DenseElementsAttr>(index, "ssm.example");
    if (given && given.getType() != argument.getType())
      return function.emitOpError("has an example of the wrong type for argument ") << index;
    arguments.push_back(given ? elementsOf(given)
                              : drawElements(argument, argumentPort(function, index)));
  }
  return arguments;
}

} // namespace mlir::ssm
