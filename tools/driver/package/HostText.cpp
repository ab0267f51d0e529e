#include "tools/driver/package/HostText.h"

#include "tools/driver/report/Report.h"

#include <cmath>

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *membersTemplate = R"(constexpr std::array<int, {2}> members = {{{3}};

std::array<const void *, {4}> pointers([[maybe_unused]] const {0}_weights *weights,
    [[maybe_unused]] const {1}_arguments *arguments) {{
  return {{
{5}  };
}
)";

constexpr const char *statusTemplate =
    R"(  static constexpr std::array<ssmc_status, {1} + 1> all = {{{{{{SSMC_OK, nullptr}, {2}}};
  if (uint64_t(status) >= all.size())
    return {{SSMC_INVALID_ARGUMENT, "this is not a status that {0}_forward writes"};
  return all[status];
)";

std::string realText(Sized<double> number) {
  const double real = number.value;
  if (number.formula >= 0)
    return llvm::formatv("std::bit_cast<double>(v[{0}])", number.formula);
  if (std::isnan(real))
    return "__builtin_nan(\"\")";
  if (std::isinf(real))
    return real < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  const std::string text = exactText(real);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string checkText(const Check &check) {
  return llvm::formatv("\n      {{{0}, {1}}",
                       check.guard ? "SSMC_GUARD_FAILED" : "SSMC_CHECK_FAILED",
                       stringLiteral(check.message));
}

std::string addressText(const Address &address) {
  const std::string bytes = numberText(address.bytes);
  if (address.space != Address::Space::Argument)
    return llvm::formatv("launch.{0}({1})",
                         address.space == Address::Space::Tape ? "tape" : "scratch", bytes);
  return llvm::formatv("launch.argument({0}{1})", address.argument,
                       bytes == "0" ? "" : ", " + bytes);
}

} // namespace

std::string intText(int64_t number) {
  return number == INT64_MIN ? "INT64_MIN" : std::to_string(number);
}

std::string numberText(Number number) {
  return number.formula < 0 ? intText(number.value) : "v[" + intText(number.formula) + "]";
}

std::string countOfBytesText(Number bytes) {
  return bytes.formula < 0 ? numberText(bytes) : "size_t(" + numberText(bytes) + ")";
}

TensorText::TensorText(const char *qualifier, size_t index, const std::string &label,
                       const Argument &argument, Number bytes) {
  std::string layout = "nullptr, nullptr";
  if (!argument.shape.empty()) {
    axes =
        llvm::formatv("{0} int64_t shape{1}[] = {{{2}}, strides{1}[] = {{{3}};\n", qualifier, index,
                      joined(argument.shape, numberText), joined(argument.strides, numberText));
    layout = llvm::formatv("shape{0}, strides{0}", index);
  }
  tensor = llvm::formatv("{{{0}, \"{1}\", {2}, {3}, {4}}", stringLiteral(label), argument.dtype,
                         argument.shape.size(), layout, countOfBytesText(bytes));
}

std::string tensorsText(const std::vector<Field> &fields) {
  std::string axes, tensors;
  for (auto [index, field] : llvm::enumerate(fields)) {
    Argument fixed = *field.argument;
    for (Number &number : llvm::concat<Number>(fixed.shape, fixed.strides))
      number.formula = -1;
    const TensorText text("constexpr", index, field.label, fixed,
                          {int64_t(Layout(fixed).tensor.bytes)});
    axes += text.axes;
    tensors += llvm::formatv("    /* {0} */ {1},\n", index, text.tensor);
  }
  return llvm::formatv("{0}constexpr std::array<ssmc_tensor, {1}> tensors = {{{{\n{2}}};\n", axes,
                       fields.size(), tensors);
}

std::string membersText(const Library &library, const Function &function) {
  std::vector<int64_t> members;
  std::string pointers;
  for (auto [index, source] : llvm::enumerate(function.sources)) {
    pointers += "      " + source.name + ",\n";
    if (isMember(*source.argument))
      members.push_back(index);
  }
  return llvm::formatv(membersTemplate, library.name, function.name, members.size(),
                       joined(members, intText), function.sources.size(), pointers);
}

std::string launchesText(const Entry &entry, const std::vector<std::string> &kernelNames) {
  std::string text;
  for (const LaunchRecord &launch : entry.launches) {
    text += llvm::formatv("  // {0}: {1} ({2})\n", plainText(moduleText(launch)), launch.algorithm,
                          plainText(llvm::join(launch.fused, ", ")));
    if (!launch.sources.empty())
      text += "  // " + plainText(llvm::join(launch.sources, ", ")) + "\n";
    text += llvm::formatv(
        "  launch(ssmc::kernels::{0}[level],\n         {{{1}},\n         {{{2}}, {{{3}});\n",
        kernelNames[launch.kernel], joined(launch.buffers, addressText),
        joined(launch.ints, numberText), joined(launch.reals, realText));
  }
  return text;
}

std::string statusText(const CompiledGraph &graph, const Program &program) {
  return llvm::formatv(statusTemplate, graph.name, program.checks.size(),
                       joined(program.checks, checkText));
}

CallText::CallText(const Variant &variant, bool forward, Arithmetic &arithmetic)
    : tapeBytes(countOfBytesText(variant.program.tapeBytes)) {
  const Entry &entry = variant.entry(forward);
  const auto place = [&](Role role, const std::string &name) -> int64_t {
    const auto found = llvm::find_if(entry.arguments, [&](const Argument &other) {
      return other.role == role && other.name == name;
    });
    return found == entry.arguments.end() ? -1 : found - entry.arguments.begin();
  };
  for (auto [index, argument] : llvm::enumerate(entry.arguments)) {
    if (argument.role == Role::Status)
      status = int64_t(index);
    if (argument.role == Role::Input && variant.tapedInputs.contains(argument.name))
      taped.push_back(llvm::formatv("{{{0}, {1}}", index,
                                    countOfBytesText(variant.tapedInputs.at(argument.name))));
    if (variant.cleared.contains({argument.role, argument.name}))
      cleared.push_back(std::to_string(index));
    if (!forward && variant.optional.contains({argument.role, argument.name}))
      optional.push_back(std::to_string(index));
    if (isNewValue(argument) && !isUnused(argument))
      writes.push_back(
          llvm::formatv("{{{0}, {1}, {2}}", place(Role::Input, argument.name), index,
                        argument.role == Role::Patch ? place(Role::Positions, argument.name) : -1));
  }
  statusMember = place(Role::Status, "status");
  // If the caller gives no memory for the status, it is stored after the arena.
  const Number offset = arithmetic.roundUp(entry.scratchBytes, SSMC_ALIGNMENT);
  statusOffset = countOfBytesText(offset);
  arenaBytes =
      countOfBytesText(status < 0 ? entry.scratchBytes : arithmetic.add(offset, {sizeof(int64_t)}));
}

} // namespace ssmc
