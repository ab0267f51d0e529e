#pragma once

#include "tools/driver/cache/KernelCache.h"
#include "tools/driver/package/Library.h"

namespace ssmc {

/// Builds everything that `ssmc compile -o` writes: source, header, libraries, weights and a CMake
/// package.
FileSet buildPackage(const Library &library, const KernelCache &cache);

/// The same with the runtime's source in place of the libraries, which CMake builds. Runs no tool.
FileSet sourcePackage(const Library &library, const Platform &platform);

} // namespace ssmc
