// The text of NAMEConfig.cmake. Both forms define the targets NAME::static and NAME::shared.
#pragma once

#include "tools/driver/toolchain/Toolchain.h"

namespace ssmc {

/// Imports the libraries that ssmc built.
std::string binaryConfigText(const std::string &name, const Toolchain &toolchain);

/// Builds them in the user's project. The sources are relative to the output folder.
std::string sourceConfigText(const std::string &name, const Platform &platform,
                             const std::string &host, const std::vector<std::string> &kernels);

} // namespace ssmc
