// run_steps is the same on both targets: see common/loop.h.
#pragma once

#include "common/loop.h"

namespace ssmc::cpu {
using ssmc::run_steps;
} // namespace ssmc::cpu
