// run_steps is the same on both targets: see common/loop.h.
#pragma once

#include "common/loop.h"

namespace ssmc::cuda {
using ssmc::run_steps;
} // namespace ssmc::cuda
