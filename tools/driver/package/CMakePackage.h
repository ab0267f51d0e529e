// The text of NAMEConfig.cmake. It defines the targets NAME::static and NAME::shared, whether it
// imports them or builds them in the user's project.
#pragma once

#include "tools/driver/toolchain/Toolchain.h"

namespace ssmc {

constexpr const char *cmakeCudaLibraries = "CUDA::cudart;CUDA::cublasLt;CUDA::cufft";

/// Relative to the output folder.
std::string configPath(const std::string &name);

/// Sets NAME_PREFIX and NAME_WEIGHTS, and returns if the targets exist.
std::string configOpening(const std::string &name);

/// Links cuDNN to the targets, with a `scope` such as PRIVATE.
std::string cudnnText(const std::string &targets, const char *scope);

/// Imports the libraries that ssmc built.
std::string binaryConfigText(const std::string &name, const Toolchain &toolchain);

} // namespace ssmc
