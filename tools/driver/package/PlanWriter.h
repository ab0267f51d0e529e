#pragma once

#include "tools/driver/cache/KernelCache.h"

namespace ssmc {

/// The alignment that a target needs of tape and scratch.
size_t alignmentOf(Target target);

/// The JSON that runtime/platform/Plan.h loads. `units` has the program's kernels, in order.
std::string planText(const Program &program, const std::vector<CachedUnit> &units);

} // namespace ssmc
