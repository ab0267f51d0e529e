// Measured times, by launch and by the user's source line.
#pragma once

#include "passes/emit/Program.h"

#include <span>

namespace ssmc {

/// The medians of forward or backward, in seconds.
struct Times {
  const char *name;
  const Entry &entry;
  size_t runs;
  double whole;
  std::vector<double> launches;
};

/// The launches whose main op comes from one line, in backward as in forward.
struct TimedLine {
  std::string place, text;
  double seconds[2] = {}; ///< In forward and in backward.
  double share = 0;
  std::vector<std::pair<const LaunchRecord *, double>> launches;
};

/// The slowest first. If there is only one, each of its submodules counts as a line.
std::vector<TimedLine> timedLines(std::span<const Times> times);

std::string launchTable(const Program &program, const Times &times);
std::string lineTable(std::span<const TimedLine> lines);
std::string totalsText(const Program &program, std::span<const Times> times, int threads);

/// What the slowest lines spend their time on, and what would make them faster.
std::string adviceText(const Program &program, std::span<const TimedLine> lines);

} // namespace ssmc
