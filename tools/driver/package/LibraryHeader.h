#pragma once

#include "tools/driver/package/Library.h"

namespace ssmc {

/// The library's documented C header.
std::string headerText(const Library &library);

} // namespace ssmc
