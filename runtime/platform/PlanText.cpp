#include "runtime/platform/PlanText.h"

#include "runtime/core/Failure.h"
#include "runtime/core/FormulaNames.h"
#include "runtime/platform/Plan.h"

#include <nlohmann/json.hpp>

#include <charconv>

namespace ssmc::runtime {
namespace {

using nlohmann::json;

void expect(bool holds, const char *problem) {
  if (!holds)
    throw std::invalid_argument(problem);
}

/// Reals are strings, since JSON has no infinity.
double parseReal(const std::string &text) {
  double real = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), real).ec != std::errc())
    throw std::invalid_argument("'" + text + "' is not a number");
  return real;
}

void parseSizes(const json &plan, PlanText &text) {
  plan.at("bounds").get_to(text.bounds);
  plan.at("compiled_sizes").get_to(text.compiledSizes);
  const size_t count = plan.at("sizes").size();
  expect(text.bounds.size() == count && text.compiledSizes.size() == count,
         "its lists of sizes differ in length");
  for (const json &step : plan.at("formulas")) {
    const auto *name = std::ranges::find(formulaNames, step.at(0).get<std::string>());
    expect(name != std::end(formulaNames), "a formula is of an unknown kind");
    const Formula formula{Formula::Kind(name - formulaNames), step.at(1), step.at(2)};
    const size_t earlier = text.formulas.size();
    expect((formula.operandCount() < 1 || size_t(formula.a) < earlier) &&
               (formula.operandCount() < 2 || size_t(formula.b) < earlier) &&
               (formula.kind != Formula::Kind::Size || size_t(formula.a) < count),
           "a formula has an operand that does not exist");
    text.formulas.push_back(formula);
  }
  plan.at("conditions").get_to(text.conditions);
  for (const int64_t condition : text.conditions)
    expect(size_t(condition) < text.formulas.size(), "a condition is not among the formulas");
}

class EntryParser {
public:
  EntryParser(const PlanText &plan, EntryText &entry) : plan(plan), entry(entry) {}

  void parse(const json &description, const json &tapeBytes, const std::vector<Kernel> &kernels) {
    for (const json &argument : description.at("arguments")) {
      const json &shape = argument.at("shape"), &strides = argument.at("strides");
      expect(shape.size() == strides.size(), "an argument's shape and strides differ in length");
      entry.arguments.push_back({argument.at("label"),
                                 &dtypeNamed(argument.at("dtype").get<std::string>()), shape.size(),
                                 addAll(entry.ints, shape), addAll(entry.ints, strides)});
    }
    for (const json &launch : description.at("launches")) {
      EntryText::Step step{kernels.at(launch.at("kernel")),
                           {},
                           addAll(entry.ints, launch.at("ints")),
                           addAll(entry.reals, launch.at("reals"))};
      for (const json &buffer : launch.at("buffers"))
        step.buffers.push_back(parseBuffer(buffer));
      entry.steps.push_back(std::move(step));
    }
    entry.tapeBytes = add(entry.ints, tapeBytes);
    entry.arenaBytes = add(entry.ints, description.at("scratch_bytes"));
  }

private:
  /// Returns the number's position.
  template <class T>
  size_t add(Numbers<T> &numbers, const json &number) {
    const size_t position = numbers.size();
    T &fixed = numbers.fixed.emplace_back();
    if (number.is_object()) {
      const size_t formula = number.at("formula");
      expect(formula < plan.formulas.size(), "a number names a formula that does not exist");
      numbers.formulas.emplace_back(position, formula);
    } else if constexpr (std::is_same_v<T, double>) {
      fixed = parseReal(number);
    } else {
      fixed = number;
    }
    return position;
  }

  /// Returns the position of the first.
  template <class T>
  size_t addAll(Numbers<T> &numbers, const json &list) {
    const size_t first = numbers.size();
    for (const json &number : list.get_ref<const json::array_t &>())
      add(numbers, number);
    return first;
  }

  EntryText::Buffer parseBuffer(const json &buffer) {
    using Space = EntryText::Buffer::Space;
    const json &space = buffer.at("space");
    const size_t bytes = add(entry.ints, buffer.at("bytes"));
    if (space == "tape" || space == "scratch")
      return {space == "tape" ? Space::Tape : Space::Scratch, 0, bytes};
    const size_t argument = buffer.at("argument");
    expect(argument < entry.arguments.size(), "a launch names an argument that does not exist");
    return {Space::Argument, argument, bytes};
  }

  const PlanText &plan;
  EntryText &entry;
};

} // namespace

PlanText::PlanText(const std::string &text, const std::string &place) {
  const auto invalid = [&](const std::exception &error) {
    return Failure(place, std::string("not a valid plan: ") + error.what(),
                   "write it again with `ssmc compile --plan`");
  };
  try {
    const json plan = json::parse(text);
    std::vector<Kernel> kernels;
    for (const json &kernel : plan.at("kernels"))
      kernels.push_back(
          reinterpret_cast<Kernel>(loadSymbol(kernel.at("library"), kernel.at("symbol"))));
    alignment = plan.at("alignment");
    expect(alignment != 0, "its alignment is zero");
    if (plan.contains("sizes"))
      parseSizes(plan, *this);
    const json &tapeBytes = plan.at("tape_bytes");
    EntryParser(*this, forward).parse(plan.at("forward"), tapeBytes, kernels);
    if (!plan.at("backward").is_null())
      EntryParser(*this, backward.emplace()).parse(plan.at("backward"), tapeBytes, kernels);
  } catch (const json::exception &error) {
    throw invalid(error);
  } catch (const std::logic_error &error) {
    throw invalid(error);
  }
}

} // namespace ssmc::runtime
