// Free of MLIR's headers, for the commands.
#pragma once

#include <string>

namespace ssmc {

/// A write to memory that eager PyTorch keeps for backward.
struct Hazard {
  std::string write, saved; ///< Each as "file:line: text".
  std::string tensor;       ///< The input that owns the memory, if one does.
  bool eagerRaises;         ///< Otherwise its gradient is silently wrong.
  bool nextCall;            ///< It takes a second call before the first one's backward.
};

} // namespace ssmc
