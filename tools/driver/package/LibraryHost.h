#pragma once

#include "tools/driver/package/Library.h"

#include <map>

namespace ssmc {

/// The kernels of a library, each once.
struct LibraryKernels {
  std::map<std::string, std::string> symbols;                      ///< By name.
  std::map<const CompiledGraph *, std::vector<std::string>> names; ///< In each program's order.
};

/// The source that lists the launches and defines the header's functions. Include the header first.
std::string hostText(const Library &library, const LibraryKernels &kernels);

} // namespace ssmc
