// The tensors on which `run`, `check` and `bench` call a program.
#pragma once

#include "tools/driver/Compiler.h"
#include "tools/driver/execution/Elements.h"

namespace ssmc {

using ArgumentKey = std::pair<Role, std::string>;

inline ArgumentKey keyOf(const Argument &argument) { return {argument.role, argument.name}; }

using ArgumentValues = std::map<ArgumentKey, Tensor>;

struct InputSources {
  std::string graph;     ///< Its safetensors file gives the defaults.
  std::string overrides; ///< A safetensors file that overrides them, or empty.
  int64_t seed = 0;
  bool randomCotangents = false; ///< Otherwise a cotangent that is not given is all ones.
  /// Whether the sizes were chosen apart from the defaults, which are then cut or repeated to fit.
  bool fitDefaults = false;
  /// Whether the defaults are likewise fitted to a stream's block, whose state starts as zeros.
  bool startsStream = false;
};

/// The files whose tensors are used as they are, and so give the values of symbolic sizes.
std::vector<std::string> filesWithSizes(const InputSources &sources);

/// A tensor for every argument that forward or backward reads.
ArgumentValues gatherInputs(const Program &program, const InputSources &sources);

/// The same values, as the interpreter takes them.
NamedElements elementsOf(const ArgumentValues &values);

} // namespace ssmc
