#include "tools/driver/execution/Execution.h"
#include "tools/driver/report/Report.h"
#include "tools/driver/support/Formulas.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Call.h"

#include "llvm/ADT/MapVector.h"

#include <chrono>
#include <iostream>

namespace ssmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t warmUpRounds = 2, fewestRounds = 5, mostRounds = 10000;

/// The samples of one direction.
struct Timings {
  explicit Timings(const Direction &direction)
      : direction(direction), launches(direction.entry.launches.size()) {}

  const Direction &direction;
  std::vector<double> whole;
  std::vector<std::vector<double>> launches;
};

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> samples) {
  const auto middle = samples.begin() + samples.size() / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

/// Times each direction whole, and then launch by launch, which waits for the device after each.
void timeRound(const Execution &execution, std::vector<Timings> &timings) {
  for (Timings &timing : timings) {
    const auto start = Clock::now();
    execution.run(timing.direction);
    timing.whole.push_back(secondsSince(start));
  }
  for (Timings &timing : timings)
    for (auto [index, samples] : llvm::enumerate(timing.launches)) {
      const auto start = Clock::now();
      execution.runLaunch(timing.direction, index);
      samples.push_back(secondsSince(start));
    }
}

/// Times at least `fewest` rounds, and more until `seconds` have passed.
std::vector<Timings> timeRounds(const Execution &execution, size_t fewest, double seconds) {
  std::vector<Timings> timings(execution.directions.begin(), execution.directions.end());
  const auto start = Clock::now();
  for (size_t round = 0; round < fewest || (round < mostRounds && secondsSince(start) < seconds);
       ++round)
    timeRound(execution, timings);
  return timings;
}

/// Such as "s4.py:12,14 model.py:3".
std::string sourcesText(const LaunchRecord &launch) {
  llvm::MapVector<llvm::StringRef, std::vector<llvm::StringRef>> files;
  for (const std::string &source : launch.sources) {
    const auto [file, line] = filename(source).rsplit(':');
    files[file].push_back(line);
  }
  std::vector<std::string> parts;
  for (auto &[file, lines] : files) {
    std::ranges::sort(lines, [](auto a, auto b) { return a.compare_numeric(b) < 0; });
    parts.push_back(file.str() + ":" + llvm::join(lines, ","));
  }
  return llvm::join(parts, " ");
}

std::string launchTable(const Program &program, const Timings &timings) {
  std::vector<std::vector<std::string>> rows = {
      {timings.direction.name, "ms", "GB/s", "algorithm", "module", "kernel", "source"}};
  for (auto [index, launch] : llvm::enumerate(timings.direction.entry.launches)) {
    const double seconds = median(timings.launches[index]);
    rows.push_back({std::to_string(index + 1), llvm::formatv("{0:f3}", seconds * 1e3),
                    llvm::formatv("{0:f1}", launch.bytesMoved / seconds / 1e9), launch.algorithm,
                    moduleText(launch), program.kernels[launch.kernel].name, sourcesText(launch)});
  }
  return tableText("rrrllll", rows);
}

/// A launch's time goes to the source line of its main op, in backward as in forward.
std::string lineTable(const std::vector<Timings> &timings) {
  struct Line {
    std::string text;
    double seconds[2] = {}; ///< In forward and in backward.
    double total = 0;
  };
  std::map<std::string, Line> lines;
  double whole = 0;
  for (auto [direction, timing] : llvm::enumerate(timings))
    for (auto [launch, samples] : llvm::zip(timing.direction.entry.launches, timing.launches)) {
      Line &line = lines[launch.sources.empty() ? "(no line)" : launch.sources.front()];
      const double seconds = median(samples);
      line.text = launch.text;
      line.seconds[direction] += seconds;
      line.total += seconds;
      whole += seconds;
    }
  std::vector<std::pair<std::string, Line>> sorted(lines.begin(), lines.end());
  std::ranges::stable_sort(sorted, std::greater(), [](auto &pair) { return pair.second.total; });
  std::vector<std::vector<std::string>> rows = {{"share", "forward", "backward", "line", "code"}};
  for (auto &[place, line] : sorted)
    rows.push_back({llvm::formatv("{0:p1}", line.total / whole),
                    llvm::formatv("{0:f3}", line.seconds[0] * 1e3),
                    llvm::formatv("{0:f3}", line.seconds[1] * 1e3), filename(place).str(),
                    line.text});
  return tableText("rrrll", rows);
}

} // namespace

void benchCommand(const Options &options) {
  const Call call(options, /*randomCotangents=*/true);
  const Program &program = call.program;
  const Execution execution(program, call.inputs(), options.threads);

  timeRounds(execution, warmUpRounds, 0);
  const std::vector<Timings> timings = timeRounds(execution, fewestRounds, options.seconds);

  std::vector<std::vector<std::string>> totals;
  for (const Timings &timing : timings) {
    std::cout << launchTable(program, timing) << "\n";
    totals.push_back(
        {timing.direction.name, llvm::formatv("{0:f3} ms", median(timing.whole) * 1e3)});
  }
  std::cout << lineTable(timings) << "\nMedian of " << timings.front().whole.size() << " runs on "
            << (program.target == Target::Cuda ? "the GPU"
                                               : countText(options.threads, "thread", "threads"))
            << (program.sizes.empty() ? "" : ", at " + sizesText(program.sizes)) << ":\n"
            << tableText("lr", totals);
}

} // namespace ssmc
