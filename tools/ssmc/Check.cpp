#include "tools/driver/execution/Execution.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Call.h"

#include <cmath>
#include <iostream>

namespace ssmc {
namespace {

struct Comparison {
  /// The relative L2 error; for integers and bool, the number of elements that differ.
  double error;
  double bound;
  bool exact;

  bool passed() const { return error <= bound; }
  std::string text(double number) const {
    return llvm::formatv(exact ? "{0:f0} differ" : "{0:e2}", number);
  }
};

/// The absolute error where the reference is all zeros.
double relativeError(long double errorSquares, long double referenceSquares) {
  return static_cast<double>(
      std::sqrt(referenceSquares > 0 ? errorSquares / referenceSquares : errorSquares));
}

long double square(long double x) { return x * x; }

/// The squared norm of the largest gradient.
long double largestGradient(const NamedElements &reference) {
  long double largest = 0;
  for (const auto &[key, elements] : reference) {
    long double squares = 0;
    for (const double x : elements)
      squares += std::isfinite(x) && key.first == Argument::Role::Gradient ? square(x) : 0;
    largest = std::max(largest, squares);
  }
  return largest;
}

/// The precision rule. `reference` was computed in float64, and `eager` with every op rounded. A
/// reference that is only rounding noise beside the squared norm `scale` is measured against that.
Comparison compare(const runtime::Dtype &dtype, std::span<const double> actual,
                   std::span<const double> reference, std::span<const double> eager,
                   long double scale) {
  if (dtype.kind != runtime::Dtype::Kind::Float) {
    double differing = 0;
    for (size_t i = 0; i < actual.size(); ++i)
      differing += actual[i] != reference[i];
    return {differing, 0, true};
  }

  long double referenceSquares = 0, actualSquares = 0, eagerSquares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    // An infinity is right where the reference has it, or where the dtype itself overflows.
    const bool rightInfinity =
        std::isinf(actual[i]) && (actual[i] == reference[i] || actual[i] == eager[i]);
    if (std::isnan(reference[i]) || rightInfinity)
      continue;
    actualSquares += square(actual[i] - reference[i]);
    if (std::isfinite(reference[i]))
      referenceSquares += square(reference[i]);
    if (std::isfinite(eager[i] - reference[i]))
      eagerSquares += square(eager[i] - reference[i]);
  }
  if (referenceSquares > 0 && referenceSquares < square(1e-13) * scale)
    referenceSquares = scale;
  const double floor = dtype.bytes == sizeof(double) ? 1e-10 : 1e-5;
  return {relativeError(actualSquares, referenceSquares),
          std::max(floor, 2 * relativeError(eagerSquares, referenceSquares)), false};
}

} // namespace

void checkCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const Call call(options, /*randomCotangents=*/true);
  const Program &program = call.program;
  const ArgumentValues inputs = call.inputs();
  const auto results = Execution(program, inputs, options.threads, options.arch).results();
  requireChecksHeld(program, results);
  const NamedElements given = elementsOf(inputs);
  NamedElements reference = interpretGraph(graph, call.options, given, Rounding::None);
  const NamedElements eager = interpretGraph(graph, call.options, given, Rounding::EveryOp);

  std::vector<std::vector<std::string>> rows = {{"tensor", "type", "error", "bound", ""}};
  const long double largest = largestGradient(reference);
  size_t failures = 0;
  for (const auto &[argument, tensor] : results) {
    const std::vector<double> actual = elementsOf(tensor);
    const auto expected = reference.extract(keyOf(argument));
    if (!expected || expected.mapped().size() != actual.size())
      throw Failure(graph, "the interpreter has no '" + labelOf(argument) + "' of that size");
    const Comparison comparison =
        compare(*tensor.dtype, actual, expected.mapped(), eager.at(keyOf(argument)),
                argument.role == Argument::Role::Gradient ? largest : 0);
    failures += !comparison.passed();
    rows.push_back({labelOf(argument), typeText(argument), comparison.text(comparison.error),
                    comparison.text(comparison.bound), comparison.passed() ? "ok" : "FAILED"});
  }
  for (const auto &[key, elements] : reference) {
    ++failures;
    rows.push_back({labelOf(key.first, key.second), "", "missing", "", "FAILED"});
  }

  std::cout << tableText("llrrl", rows);
  const std::string count = countText(rows.size() - 1, "tensor", "tensors");
  if (failures > 0)
    throw Failure(graph, llvm::formatv("{0} of {1} failed the check", failures, count),
                  "if the check passes with --no-fuse, the fault is in a fusion");
  std::cout << count << " checked against the float64 interpreter: ok\n";
}

} // namespace ssmc
