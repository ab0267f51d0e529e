// What a user can ask of the pipeline.
#pragma once

#include "passes/emit/Program.h"

#include <map>

namespace ssmc {

struct CompileOptions {
  Target target = Target::Cpu;
  bool fuse = true;
  /// If false, the program has no backward and saves nothing, whatever requires a gradient.
  bool backward = true;
  /// Above zero, the program is that derivative of the model: its forward takes the cotangents too,
  /// and gives the gradients.
  unsigned derivative = 0;
  /// Above zero, forward takes up to this many steps of time and carries state, and there is no
  /// backward.
  int64_t stream = 0;
  /// The value of a stream's one symbolic size, or zero for its greatest. The graph's own are
  /// fixed.
  int64_t hops = 0;
  /// The algorithm that ops take wherever it applies. If empty, the cheapest.
  std::string algorithm;
  /// Whether half-precision products on a GPU take our own kernel, with their whole epilogue, where
  /// they would otherwise take cuBLASLt.
  bool fusedProducts = false;
  /// Whether a derivative also makes the checks of the function that it is taken of.
  bool repeatChecks = true;
  /// The values of a graph's symbolic sizes. One that is left out takes the graph's example.
  std::map<std::string, int64_t> sizes;
  /// What trials on a device have found. It overrides the algorithms' estimated costs.
  Tuning tuning;
  /// Whether the program lists the ops whose algorithms can be tried.
  bool listsProblems = false;
};

} // namespace ssmc
