// exchange is the same on both targets: see common/exchange.h.
#pragma once

#include "common/exchange.h"

namespace ssmc::cpu {
using ssmc::exchange;
} // namespace ssmc::cpu
