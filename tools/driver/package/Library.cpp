#include "tools/driver/package/Library.h"

#include "runtime/core/Failure.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

std::string layoutText(const Argument &argument) {
  return typeText(argument) + " with strides " + runtime::listText(valuesOf(argument.strides));
}

/// Adds functions to a library. Each weight gets one field, whichever graphs use it.
class Builder {
public:
  explicit Builder(Library &library) : library(library) {}

  void addFunction(const CompiledGraph &graph, const char *suffix, const Entry &entry) {
    Function &function =
        library.functions.emplace_back(Function{graph.name + suffix, &graph, &entry});
    UniqueNames names;
    for (const Argument &argument : entry.arguments) {
      const std::string label = labelOf(argument);
      Field source{"nullptr", label, &argument};
      if (isWeight(argument)) {
        source = weightField(graph, argument);
        source.name.insert(0, "weights->");
      } else if (isMember(argument)) {
        function.fields.push_back({names.claim(identifier(label, "tensor")), label, &argument});
        source.name = "arguments->" + function.fields.back().name;
      }
      function.sources.push_back(std::move(source));
    }
  }

private:
  Field weightField(const CompiledGraph &graph, const Argument &argument) {
    const std::string label = library.weightLabel(graph, argument);
    const auto [known, isNew] = firstUses.try_emplace(label, library.weights.size(), &graph);
    if (isNew)
      library.weights.push_back({weightNames.claim(identifier(label, "weight")), label, &argument});
    const auto [index, firstGraph] = known->second;
    const Field &field = library.weights[index];
    if (!sameLayout(*field.argument, argument))
      throw Failure(graph.path,
                    llvm::formatv("'{0}' is {1} here, but {2} in {3}", label, layoutText(argument),
                                  layoutText(*field.argument), firstGraph->path),
                    "the graphs of one library share their weights; compile these separately");
    return field;
  }

  Library &library;
  UniqueNames weightNames;
  std::map<std::string, std::pair<size_t, const CompiledGraph *>> firstUses;
};

void tapeChangingInputs(Variant &variant, const Library &library) {
  Program &program = variant.program;
  if (!program.backward)
    return;
  Arithmetic arithmetic(program.formulas);
  for (const Argument &input : program.backward->arguments)
    if (input.role == Role::Input && library.changes(input)) {
      const Number start = arithmetic.roundUp(program.tapeBytes, SSMC_ALIGNMENT);
      variant.tapedInputs[input.name] = start;
      program.tapeBytes =
          arithmetic.roundUp(arithmetic.add(start, arithmetic.bytesOf(input)), SSMC_ALIGNMENT);
    }
}

} // namespace

bool isMember(const Argument &argument) {
  return argument.role == Role::Status ? argument.name == "status" : !isWeight(argument);
}

Library::Library(std::string libraryName, std::vector<CompiledGraph> compiledGraphs)
    : name(std::move(libraryName)), graphs(std::move(compiledGraphs)) {
  std::map<std::string, std::string> paths;
  UniqueNames sizeNames;
  Builder builder(*this);
  for (CompiledGraph &graph : graphs) {
    for (Variant &variant : graph.variants)
      tapeChangingInputs(variant, *this);
    alignArguments(graph.variants, graph.path);
    for (const Size &size : graph.program().sizes)
      if (!sizeMembers.contains(size.name))
        sizeMembers[size.name] = sizeNames.claim(identifier(size.name, "size"));
    if (const auto [other, isNew] = paths.try_emplace(graph.name, graph.path); !isNew)
      throw Failure(graph.path,
                    "this graph and " + other->second + " would both define " + graph.name +
                        "_forward",
                    "entry points are named after their files; rename one");
    builder.addFunction(graph, "_forward", graph.program().forward);
    if (graph.program().backward)
      builder.addFunction(graph, "_backward", *graph.program().backward);
  }
}

std::string Library::weightLabel(const CompiledGraph &graph, const Argument &argument) const {
  const bool qualify = graphs.front().owner != graphs.back().owner && argument.kind == "constant";
  return qualify ? graph.owner + "/" + argument.name : argument.name;
}

bool Library::changes(const Argument &input) const {
  for (const CompiledGraph &graph : graphs)
    for (const Variant &variant : graph.variants)
      for (const Argument &argument : variant.program.forward.arguments)
        if (isNewValue(argument) && argument.name == input.name)
          return true;
  return false;
}

} // namespace ssmc
