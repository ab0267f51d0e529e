#pragma once

#include "tools/driver/cache/KernelCache.h"
#include "tools/driver/package/Library.h"

namespace ssmc {

/// Builds everything that `ssmc compile -o` writes: source, header, libraries, weights and a CMake
/// package.
FileSet buildPackage(const Library &library, const KernelCache &cache);

/// The same with no library but ssmc's runtime: its CMake package builds the rest. Runs no tool.
FileSet sourcePackage(const Library &library, const Platform &platform);

// The text of NAMEConfig.cmake. Both forms define the targets NAME::static and NAME::shared.

/// Imports the libraries that ssmc built.
std::string binaryConfigText(const std::string &name, const Toolchain &toolchain);

/// Builds them in the user's project. The sources are relative to the output folder.
std::string sourceConfigText(const std::string &name, const Platform &platform,
                             const std::string &host, const std::vector<std::string> &kernels);

} // namespace ssmc
