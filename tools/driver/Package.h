#pragma once

#include "tools/driver/KernelCache.h"
#include "tools/driver/Library.h"

namespace ssmc {

/// Builds everything that `ssmc compile -o` writes: source, header, libraries, weights and a CMake
/// package.
FileSet buildPackage(const Library &library, const KernelCache &cache);

} // namespace ssmc
