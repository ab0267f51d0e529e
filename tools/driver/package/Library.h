// A generated C library: its entry points, their structs, the shared weights, and its text.
#pragma once

#include "tools/driver/package/Variants.h"

namespace ssmc {

/// Whether the C arguments struct has a member for this. Weights have their own struct, and the
/// status of a derivative is only returned.
bool isMember(const Argument &argument);

struct CompiledGraph {
  std::string path;
  std::string name;              ///< The C identifier that starts the names of its functions.
  std::vector<Variant> variants; ///< A graph with fixed sizes has one.
  std::string owner; ///< The original graph's name, if this is its gradient or stream; else `name`.

  /// The program at the example's sizes.
  const Program &program() const { return variants.front().program; }
  bool isSymbolic() const { return !program().sizes.empty(); }
};

/// A member of a generated struct.
struct Field {
  std::string name;
  std::string label; ///< Its name in a safetensors file.
  const Argument *argument;
};

/// A graph's forward or backward.
struct Function {
  std::string name;
  const CompiledGraph *graph;
  const Entry *entry; ///< Of the first variant.
  /// The members of its arguments struct: everything but weights.
  std::vector<Field> fields;
  /// For each of the entry's arguments: "weights->FIELD", "arguments->FIELD" or "nullptr", and its
  /// label.
  std::vector<Field> sources;

  bool isForward() const { return entry == &graph->program().forward; }
};

struct Library {
  /// Refuses graphs whose names collide, or whose weights cannot be shared.
  Library(std::string name, std::vector<CompiledGraph> graphs);
  Library(const Library &) = delete;

  Target target() const { return graphs.front().program().target; }
  std::string headerPath() const { return name + "/" + name + ".h"; }

  /// Parameters and buffers are shared by name. Constants belong to their graph.
  std::string weightLabel(const CompiledGraph &graph, const Argument &argument) const;

  /// Whether some graph gives this input a new value.
  bool changes(const Argument &input) const;

  std::string name;
  std::vector<CompiledGraph> graphs;
  std::vector<Field> weights;
  std::vector<Function> functions;
  /// The name in the struct of sizes of each size that some graph has. Members are in this order.
  std::map<std::string, std::string> sizeMembers;
};

/// The library's documented C header.
std::string headerText(const Library &library);

/// The C++ classes around that, for the CPU.
std::string cppHeaderText(const Library &library);

/// The kernels of a library, each once.
struct LibraryKernels {
  std::map<std::string, std::string> symbols;                ///< By name.
  std::map<const Variant *, std::vector<std::string>> names; ///< In each program's order.
};

/// The source that lists the launches and defines the header's functions. Include the header first.
std::string hostText(const Library &library, const LibraryKernels &kernels);

} // namespace ssmc
