// exchange is the same on both targets: see common/exchange.h.
#pragma once

#include "common/exchange.h"

namespace ssmc::cuda {
using ssmc::exchange;
} // namespace ssmc::cuda
