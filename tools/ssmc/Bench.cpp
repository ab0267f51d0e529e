#include "tools/driver/execution/Execution.h"
#include "tools/driver/report/Report.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Commands.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <chrono>
#include <iostream>

namespace ssmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t warmUpRounds = 2, fewestRounds = 5, mostRounds = 10000;

struct Timings {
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
void timeRound(const Execution &execution, std::map<Direction, Timings> &timings) {
  for (Direction direction : execution.directions()) {
    const auto start = Clock::now();
    execution.run(direction);
    timings[direction].whole.push_back(secondsSince(start));
  }
  for (Direction direction : execution.directions()) {
    auto &launches = timings[direction].launches;
    launches.resize(execution.entry(direction).launches.size());
    for (auto [index, samples] : llvm::enumerate(launches)) {
      const auto start = Clock::now();
      execution.runLaunch(direction, index);
      samples.push_back(secondsSince(start));
    }
  }
}

/// Such as "s4.py:12,14 model.py:3".
std::string sourcesText(const LaunchRecord &launch) {
  llvm::MapVector<llvm::StringRef, std::vector<llvm::StringRef>> files;
  for (const std::string &source : launch.sources) {
    const auto [file, line] = llvm::sys::path::filename(source).rsplit(':');
    files[file].push_back(line);
  }
  std::vector<std::string> parts;
  for (auto &[file, lines] : files) {
    std::ranges::sort(lines, [](auto a, auto b) { return a.compare_numeric(b) < 0; });
    parts.push_back(file.str() + ":" + llvm::join(lines, ","));
  }
  return llvm::join(parts, " ");
}

std::string launchTable(const char *title, const Program &program, const Entry &entry,
                        const Timings &timings) {
  std::vector<std::vector<std::string>> rows = {
      {title, "ms", "GB/s", "algorithm", "module", "kernel", "source"}};
  for (auto [index, launch] : llvm::enumerate(entry.launches)) {
    const double seconds = median(timings.launches[index]);
    rows.push_back({std::to_string(index + 1), llvm::formatv("{0:f3}", seconds * 1e3),
                    llvm::formatv("{0:f1}", launch.bytesMoved / seconds / 1e9), launch.algorithm,
                    moduleText(launch), program.kernels[launch.kernel].name, sourcesText(launch)});
  }
  return tableText("rrrllll", rows);
}

/// A launch's time goes to the source line of its main op, in backward as in forward.
std::string lineTable(const Execution &execution, const std::map<Direction, Timings> &timings) {
  struct Line {
    std::string text;
    std::map<Direction, double> seconds;
    double total = 0;
  };
  std::map<std::string, Line> lines;
  double whole = 0;
  for (const auto &[direction, timing] : timings)
    for (auto [launch, samples] : llvm::zip(execution.entry(direction).launches, timing.launches)) {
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
                    llvm::formatv("{0:f3}", line.seconds[Direction::Forward] * 1e3),
                    llvm::formatv("{0:f3}", line.seconds[Direction::Backward] * 1e3),
                    llvm::sys::path::filename(place).str(), line.text});
  return tableText("rrrll", rows);
}

} // namespace

int benchCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const Program program = orThrow(compileGraph(graph, options.compile));
  const Execution execution(
      program,
      gatherInputs(program, {graph, options.inputs, options.seed, /*randomCotangents=*/true}),
      options.threads);

  std::map<Direction, Timings> timings;
  for (size_t round = 0; round < warmUpRounds; ++round)
    timeRound(execution, timings);
  timings.clear();
  size_t rounds = 0;
  for (const auto start = Clock::now();
       rounds < fewestRounds || (rounds < mostRounds && secondsSince(start) < options.seconds);
       ++rounds)
    timeRound(execution, timings);

  std::vector<std::vector<std::string>> totals;
  for (const auto &[direction, timing] : timings) {
    const char *title = direction == Direction::Forward ? "forward" : "backward";
    std::cout << launchTable(title, program, execution.entry(direction), timing) << "\n";
    totals.push_back({title, llvm::formatv("{0:f3} ms", median(timing.whole) * 1e3)});
  }
  std::cout << lineTable(execution, timings) << "\nMedian of " << rounds << " runs on "
            << (program.target == Target::Cuda ? "the GPU"
                                               : countText(options.threads, "thread", "threads"))
            << ":\n"
            << tableText("lr", totals);
  return 0;
}

} // namespace ssmc
