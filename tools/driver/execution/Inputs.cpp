#include "tools/driver/execution/Inputs.h"

#include "runtime/files/TensorFile.h"
#include "tools/driver/support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <random>
#include <set>

namespace ssmc {
namespace {

using runtime::TensorFile;

void refuseUnknownNames(const Entry &forward, const TensorFile &file) {
  std::set<std::string> known;
  std::vector<std::string> examples;
  for (const Argument &argument : forward.arguments) {
    if (argument.role == Role::Input)
      known.insert(argument.name);
    if (argument.role == Role::Input && !isWeight(argument))
      examples.push_back("'" + argument.name + "'");
    if (argument.role == Role::Output)
      known.insert(labelOf(Role::OutputCotangent, argument.name));
    if (argument.role == Role::Update)
      known.insert(labelOf(Role::UpdateCotangent, argument.name));
  }
  examples.emplace_back("its weights by their state_dict keys, and 'cotangent.OUTPUT'");
  for (const auto &[name, tensor] : file.tensors())
    if (!known.contains(name))
      throw Failure(file.path(), "tensor '" + name + "' is not an input of the graph",
                    "the graph takes " + llvm::join(examples, ", "));
}

const Tensor *findIn(const std::optional<TensorFile> &file, const Argument &argument) {
  const std::string label = labelOf(argument);
  if (!file || !file->tensors().contains(label))
    return nullptr;
  Layout layout(argument);
  layout.tensor.name = label.c_str();
  return &file->get(layout.tensor);
}

Tensor defaultCotangent(const Argument &argument, bool random, std::mt19937_64 &generator) {
  std::normal_distribution<double> normal;
  std::vector<double> elements(llvm::product_of(valuesOf(argument.shape)));
  for (auto [index, element] : llvm::enumerate(elements)) {
    const bool imaginary = argument.complex && index % 2 == 1;
    element = random ? normal(generator) : imaginary ? 0 : 1;
  }
  return tensorOf(argument, elements);
}

/// Cuts each axis short, or repeats it, to the argument's length. Nothing if the tensor fits
/// already, or differs in more than that.
std::optional<Tensor> fitted(const Tensor &tensor, const Argument &argument) {
  const std::vector<int64_t> shape = valuesOf(argument.shape);
  if (tensor.dtype->name != argument.dtype || tensor.shape.size() != shape.size() ||
      tensor.shape == shape || tensor.bytes.empty())
    return std::nullopt;
  const size_t element = tensor.dtype->bytes;
  Tensor result{tensor.dtype, shape, std::string(llvm::product_of(shape) * element, 0)};
  for (size_t to = 0; to < result.bytes.size(); to += element) {
    size_t from = 0, rest = to / element, stride = element;
    for (size_t axis = shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
      from += rest % shape[axis] % tensor.shape[axis] * stride;
      rest /= shape[axis];
    }
    std::copy_n(&tensor.bytes[from], element, &result.bytes[to]);
  }
  return result;
}

/// The inputs whose shapes follow from the sizes.
std::set<std::string> sizedInputs(const std::string &graph) {
  std::set<std::string> names;
  for (const auto &[name, shape] : graphSizes(graph).inputShapes)
    if (llvm::any_of(shape, [](Sized<int64_t> length) { return length.formula >= 0; }))
      names.insert(name);
  return names;
}

} // namespace

std::vector<std::string> filesWithSizes(const InputSources &sources) {
  std::vector<std::string> files;
  if (!sources.overrides.empty())
    files.push_back(sources.overrides);
  if (!sources.fitDefaults && fs::exists(weightsBeside(sources.graph)))
    files.push_back(weightsBeside(sources.graph));
  return files;
}

ArgumentValues gatherInputs(const Program &program, const InputSources &sources) {
  std::optional<TensorFile> overrides, defaults;
  if (!sources.overrides.empty())
    refuseUnknownNames(program.forward, overrides.emplace(sources.overrides));

  const auto resizable = sources.fitDefaults ? sizedInputs(sources.graph) : std::set<std::string>();
  ArgumentValues values;
  std::mt19937_64 generator(sources.seed);
  const auto valueOf = [&](const Argument &argument) {
    if (argument.role == Role::Seed)
      return tensorOf(argument, {static_cast<double>(sources.seed)});
    if (const Tensor *given = findIn(overrides, argument))
      return *given;
    if (argument.role == Role::OutputCotangent || argument.role == Role::UpdateCotangent)
      return defaultCotangent(argument, sources.randomCotangents, generator);
    try {
      if (!defaults)
        defaults.emplace(weightsBeside(sources.graph));
    } catch (const Failure &failure) {
      throw Failure(std::string(failure.what()) + "\nnote: tensor '" + argument.name +
                    "' must come from this file or from --inputs");
    }
    // A derivative takes the cotangents of the orders below it as inputs.
    if (llvm::Regex("^cotangent[0-9]+\\.").match(argument.name) &&
        !defaults->tensors().contains(argument.name))
      return defaultCotangent(argument, sources.randomCotangents, generator);
    if (sources.startsStream && !defaults->tensors().contains(argument.name))
      return tensorOf(argument, std::vector<double>(llvm::product_of(valuesOf(argument.shape))));
    if ((sources.startsStream || resizable.contains(argument.name)) &&
        defaults->tensors().contains(argument.name))
      if (std::optional<Tensor> tensor = fitted(defaults->tensors().at(argument.name), argument))
        return std::move(*tensor);
    return defaults->get(Layout(argument).tensor);
  };
  for (const Argument &argument : argumentsOf(program))
    if (!isWritten(argument) && !values.contains(keyOf(argument)))
      values[keyOf(argument)] = valueOf(argument);
  return values;
}

NamedElements elementsOf(const ArgumentValues &values) {
  NamedElements elements;
  for (const auto &[key, tensor] : values)
    elements[key] = elementsOf(tensor);
  return elements;
}

} // namespace ssmc
