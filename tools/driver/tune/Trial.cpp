#include "tools/driver/tune/Trial.h"

#include "tools/driver/execution/Timing.h"

#include <cmath>
#include <list>
#include <random>

namespace ssmc {
namespace {

/// Each tensor depends only on its name, so that all programs of a sample get the same.
ArgumentValues randomInputs(const Program &program) {
  ArgumentValues values;
  for (const Argument &argument : argumentsOf(program)) {
    if (isWritten(argument) || values.contains(keyOf(argument)))
      continue;
    const std::string label = labelOf(argument);
    std::seed_seq seed(label.begin(), label.end());
    std::mt19937 generator(seed);
    std::normal_distribution<float> normal;
    std::vector<double> elements(llvm::product_of(valuesOf(argument.shape)));
    std::ranges::generate(elements, [&] { return normal(generator); });
    values[keyOf(argument)] = tensorOf(argument, elements);
  }
  return values;
}

/// In the L2 norm. It is NaN if either tensor has one.
double relativeDifference(const std::vector<double> &actual, const std::vector<double> &expected) {
  double differences = 0, squares = 0;
  for (auto [a, b] : llvm::zip_equal(actual, expected)) {
    differences += (a - b) * (a - b);
    squares += b * b;
  }
  return std::sqrt(squares > 0 ? differences / squares : differences);
}

} // namespace

Program Trial::programOf(const std::string &algorithm) const {
  return compileSample(sample, {.target = target, .algorithm = algorithm});
}

void Trial::compare(const std::vector<std::string> &algorithms) const {
  // A GPU's tuned kernels round to 16 bits. This finds faults; the tests hold them to precision.
  const double tolerance = target == Target::Cuda ? 3e-2 : 1e-3;
  NamedElements expected;
  for (const std::string &algorithm : algorithms) {
    const Program program = programOf(algorithm);
    for (const auto &[argument, tensor] :
         Execution(program, randomInputs(program), threads, arch).results()) {
      const std::vector<double> actual = elementsOf(tensor);
      const double difference =
          relativeDifference(actual, expected.try_emplace(keyOf(argument), actual).first->second);
      if (!(difference <= tolerance))
        throw Failure(llvm::formatv("{0} differs from that of {1} by {2:e1}",
                                    argument.role == Role::Gradient ? "a gradient" : "a result",
                                    algorithms.front(), difference));
    }
  }
}

std::vector<double> Trial::time(const std::vector<std::string> &algorithms) const {
  constexpr int rounds = 7;
  std::list<Program> programs;
  std::list<Execution> executions;
  for (const std::string &algorithm : algorithms) {
    const Program &program = programs.emplace_back(programOf(algorithm));
    // With more threads, another busy process would make them wait for each other.
    executions.emplace_back(program, randomInputs(program), /*threads=*/1, arch);
  }
  std::vector<double> least(algorithms.size(), INFINITY);
  for (int round = 0; round < rounds; ++round)
    for (auto [execution, seconds] : llvm::zip_equal(executions, least)) {
      const Stopwatch watch;
      for (const Direction &direction : execution.directions)
        execution.run(direction);
      seconds = std::min(seconds, watch.seconds());
    }
  return least;
}

} // namespace ssmc
