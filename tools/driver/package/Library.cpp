#include "tools/driver/package/Library.h"

#include "runtime/core/Failure.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace ssmc {
namespace {

std::string layoutText(const Argument &argument) {
  return typeText(argument) + " with strides " + runtime::listText(argument.strides);
}

/// The stride of an axis of one element means nothing.
bool sameLayout(const Argument &a, const Argument &b) {
  if (a.dtype != b.dtype || a.shape != b.shape)
    return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis)
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis])
      return false;
  return true;
}

/// Gives each weight one field, whichever graphs use it.
class WeightFields {
public:
  explicit WeightFields(Library &library) : library(library) {}

  Field fieldOf(const CompiledGraph &graph, const Argument &argument) {
    const std::string label = library.weightLabel(graph, argument);
    const auto [known, isNew] = firstUses.try_emplace(label, library.weights.size(), &graph);
    if (isNew)
      library.weights.push_back({names.claim(identifier(label, "weight")), label, &argument});
    const auto [index, firstGraph] = known->second;
    const Field &field = library.weights[index];
    if (!sameLayout(*field.argument, argument))
      throw Failure(graph.path,
                    llvm::formatv("'{0}' is {1} here, but {2} in {3}", label, layoutText(argument),
                                  layoutText(*field.argument), firstGraph->path),
                    "the graphs of one library share their weights; compile these separately");
    return field;
  }

private:
  Library &library;
  UniqueNames names;
  std::map<std::string, std::pair<size_t, const CompiledGraph *>> firstUses;
};

Function makeFunction(const std::string &name, const CompiledGraph &graph, const Entry &entry,
                      WeightFields &weights) {
  Function function{name, &graph, &entry};
  UniqueNames names;
  for (const Argument &argument : entry.arguments) {
    const std::string label = labelOf(argument);
    Field source{"nullptr", label, &argument};
    if (isWeight(argument)) {
      source = weights.fieldOf(graph, argument);
      source.name.insert(0, "weights->");
    } else if (isMember(argument)) {
      function.fields.push_back({names.claim(identifier(label, "tensor")), label, &argument});
      source.name = "arguments->" + function.fields.back().name;
    }
    function.sources.push_back(std::move(source));
  }
  return function;
}

bool changes(const CompiledGraph &graph, const Argument &input) {
  return llvm::any_of(graph.program.forward.arguments, [&](const Argument &argument) {
    return isNewValue(argument) && argument.name == input.name;
  });
}

void tapeChangingInputs(CompiledGraph &graph, const std::vector<CompiledGraph> &all) {
  Program &program = graph.program;
  if (!program.backward)
    return;
  for (const Argument &input : program.backward->arguments)
    if (input.role == Role::Input &&
        llvm::any_of(all, [&](const CompiledGraph &other) { return changes(other, input); })) {
      const auto start = int64_t(llvm::alignTo(program.tapeBytes, SSMC_ALIGNMENT));
      graph.tapedInputs[input.name] = start;
      program.tapeBytes = int64_t(llvm::alignTo(start + layoutOf(input).bytes, SSMC_ALIGNMENT));
    }
}

} // namespace

bool isMember(const Argument &argument) {
  return argument.role == Role::Status ? argument.name == "status" : !isWeight(argument);
}

Library::Library(std::string libraryName, std::vector<CompiledGraph> compiledGraphs)
    : name(std::move(libraryName)), graphs(std::move(compiledGraphs)) {
  std::map<std::string, std::string> paths;
  WeightFields weightFields(*this);
  for (CompiledGraph &graph : graphs) {
    tapeChangingInputs(graph, graphs);
    if (const auto [other, isNew] = paths.try_emplace(graph.name, graph.path); !isNew)
      throw Failure(graph.path,
                    "this graph and " + other->second + " would both define " + graph.name +
                        "_forward",
                    "entry points are named after their files; rename one");
    const Program &program = graph.program;
    functions.push_back(
        makeFunction(graph.name + "_forward", graph, program.forward, weightFields));
    if (program.backward)
      functions.push_back(
          makeFunction(graph.name + "_backward", graph, *program.backward, weightFields));
  }
}

std::string Library::weightLabel(const CompiledGraph &graph, const Argument &argument) const {
  const bool qualify = graphs.front().owner != graphs.back().owner && argument.kind == "constant";
  return qualify ? graph.owner + "/" + argument.name : argument.name;
}

} // namespace ssmc
