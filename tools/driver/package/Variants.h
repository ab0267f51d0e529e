// The programs of one graph in a library, which between them serve all of its sizes.
#pragma once

#include "passes/CompileOptions.h"
#include "tools/driver/package/Regions.h"
#include "tools/driver/support/Arguments.h"
#include "tools/driver/support/Formulas.h"

namespace ssmc {

struct Variant {
  Program program;
  /// The sizes that it serves and no earlier variant does. Empty if the sizes are fixed.
  Regions regions;
  /// The inputs that backward reads and a commit may change, and where on the tape forward copies
  /// each. `Library` fills this in, and lengthens the program's tape.
  std::map<std::string, Number> tapedInputs;
  /// The results that only other variants compute, and that are zero here.
  std::set<std::pair<Role, std::string>> cleared;
  /// Those, and the inputs that only other variants' backward reads. A caller may leave them null.
  std::set<std::pair<Role, std::string>> optional;

  const Entry &entry(bool forward) const { return forward ? program.forward : *program.backward; }
};

/// The most variants that one graph may have.
constexpr size_t mostVariants = 256;

/// Compiles at the example's sizes, and then at sizes that no program so far serves, until none is
/// left within the bounds. The sizes in `options` take no other values. If those are all, the one
/// variant is that of a graph with fixed sizes. A stream's only size is that of its block.
std::vector<Variant> compileVariants(const std::string &path, const CompileOptions &options);

/// Gives all variants the same arguments in the same order, so that one C struct serves them.
void alignArguments(std::vector<Variant> &variants, const std::string &path);

/// Whether `alignArguments` added this argument only to hold its place.
bool isUnused(const Argument &argument);

} // namespace ssmc
