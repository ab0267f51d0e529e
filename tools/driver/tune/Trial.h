// Runs algorithms on a sample. A faulty kernel may crash, or leave a GPU unusable to its process,
// so the tuner does this in a process of its own.
#pragma once

#include "passes/CompileOptions.h"

namespace ssmc {

struct Trial {
  std::string sample; ///< The path of a module, as in `Problem`.
  Target target;
  std::string arch;
  int threads;

  /// Runs each forward and backward, and throws if one's results are not those of the first.
  void compare(const std::vector<std::string> &algorithms) const;

  /// The least time of each one's forward and backward. They take turns.
  std::vector<double> time(const std::vector<std::string> &algorithms) const;

private:
  Program programOf(const std::string &algorithm) const;
};

} // namespace ssmc
