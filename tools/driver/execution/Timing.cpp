#include "tools/driver/execution/Timing.h"

#include "llvm/ADT/STLExtras.h"

namespace ssmc {
namespace {

constexpr size_t warmUpRounds = 2, fewestRounds = 5, mostRounds = 10000;

struct Samples {
  explicit Samples(const Direction &direction)
      : direction(direction), launches(direction.entry.launches.size()) {}

  const Direction &direction;
  std::vector<double> whole;
  std::vector<std::vector<double>> launches;
};

double median(std::vector<double> samples) {
  const auto middle = samples.begin() + samples.size() / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

/// Times each direction whole, and then launch by launch, which waits for the device after each.
void timeRound(const Execution &execution, std::vector<Samples> &all) {
  for (Samples &samples : all) {
    const Stopwatch watch;
    execution.run(samples.direction);
    samples.whole.push_back(watch.seconds());
  }
  for (Samples &samples : all)
    for (auto [index, own] : llvm::enumerate(samples.launches)) {
      const Stopwatch watch;
      execution.runLaunch(samples.direction, index);
      own.push_back(watch.seconds());
    }
}

/// Times at least `fewest` rounds, and more until `seconds` have passed.
std::vector<Samples> timeRounds(const Execution &execution, size_t fewest, double seconds) {
  std::vector<Samples> all(execution.directions.begin(), execution.directions.end());
  const Stopwatch watch;
  for (size_t round = 0; round < fewest || (round < mostRounds && watch.seconds() < seconds);
       ++round)
    timeRound(execution, all);
  return all;
}

} // namespace

std::vector<Times> timeDirections(const Execution &execution, double seconds) {
  timeRounds(execution, warmUpRounds, 0);
  std::vector<Times> times;
  for (const auto &[direction, whole, launches] : timeRounds(execution, fewestRounds, seconds)) {
    times.push_back({direction.name, direction.entry, whole.size(), median(whole)});
    llvm::append_range(times.back().launches, llvm::map_range(launches, median));
  }
  return times;
}

} // namespace ssmc
