#pragma once

#include "common/exchange.h"

namespace ssmc::cuda {
using ssmc::exchange;
} // namespace ssmc::cuda
