// The stream object of a graph's streaming form: its declarations, and its host code.
#pragma once

#include "tools/driver/package/Library.h"

namespace ssmc {

/// Macros for the hop and the delays of `forward` itself, if it is a stream's.
std::string timingText(const Function &forward);

struct StreamObject {
  /// An input or an output that the caller passes with each block.
  struct Port {
    std::string parameter; ///< Its name in C and C++.
    const Argument *argument;
    int64_t position; ///< Among the arguments of forward.
    int64_t axis = -1, rate = 0, delay = 0;

    /// The elements in one step of one row, and the rows. With no time axis, all is one step.
    int64_t stepElements() const;
    int64_t rows() const;
    std::string cType() const;
  };

  /// None unless `forward` is a stream's, for the CPU.
  static std::optional<StreamObject> of(const Library &library, const Function &forward);

  std::string declarations() const;
  std::string definitions() const;

  const Library &library;
  const Function &forward;
  std::string name; ///< Of its C type.
  int64_t hop, longestBlock;
  std::vector<Port> inputs, outputs;
};

} // namespace ssmc
