// What the header of a library adds for graphs with symbolic sizes.
#pragma once

#include "tools/driver/package/Library.h"

namespace ssmc {

/// The struct of sizes. Empty if every graph has fixed sizes.
std::string sizesStructText(const Library &library);

/// The declarations that follow those of a function's example.
std::string sizedDeclarationsText(const Library &library, const Function &function);

/// Such as "float32 [batch, 3], strides [3, 1]". A number is "?" if its formula differs between
/// variants.
std::string sizedLayoutText(const Function &function, const Argument &member);

} // namespace ssmc
