#pragma once

#include "tools/driver/Library.h"

namespace ssmc {

/// The library's documented C header.
std::string headerText(const Library &library);

} // namespace ssmc
