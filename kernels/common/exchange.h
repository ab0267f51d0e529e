// exchange: hands a buffer to the caller, who runs a collective on it.
#pragma once

#include "common/launch.h"

namespace ssmc {

inline Status exchange(const Launch &launch, Index number, const bool *ready, const void *from,
                       void *to) {
  if (launch.measuring(0))
    return nullptr;
  if (!launch.exchange)
    return "this graph has collectives, which only ssmc.compile can run";
  return launch.exchange(number, launch.condition, ready, from, to) ? "a collective failed"
                                                                    : nullptr;
}

} // namespace ssmc
