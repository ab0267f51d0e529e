// Times a program whole, and launch by launch.
#pragma once

#include "tools/driver/execution/Execution.h"
#include "tools/driver/report/Times.h"

#include <chrono>

namespace ssmc {

class Stopwatch {
public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

/// Warms up, and measures for about `seconds`. Gives forward's medians, and then any backward's.
std::vector<Times> timeDirections(const Execution &execution, double seconds);

} // namespace ssmc
