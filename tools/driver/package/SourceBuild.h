// What CMake needs beside a library's own sources to build them, on any system.
#pragma once

#include "tools/driver/toolchain/Platform.h"

namespace ssmc {

/// Adds the runtime's sources and the CMake files. `files` has the headers, kernels and host code.
void addSourceBuild(const std::string &name, const Platform &platform, FileSet &files);

} // namespace ssmc
