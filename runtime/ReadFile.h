#pragma once

#include <string>

namespace ssmc {

/// The whole file. Throws a `Failure` that names it.
std::string readFile(const std::string &path);

} // namespace ssmc
