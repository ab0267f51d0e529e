#pragma once

#include "common/exchange.h"

namespace ssmc::cpu {
using ssmc::exchange;
} // namespace ssmc::cpu
