#include "tools/driver/report/Times.h"

#include "tools/driver/report/Report.h"
#include "tools/driver/support/Files.h"
#include "tools/driver/support/Formulas.h"
#include "tools/driver/support/Text.h"

#include "llvm/ADT/MapVector.h"

namespace ssmc {
namespace {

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

std::string milliseconds(double seconds) { return llvm::formatv("{0:f3}", seconds * 1e3); }

std::vector<TimedLine> timedParts(std::span<const Times> times, bool bySubmodule) {
  std::map<std::string, TimedLine> lines;
  double whole = 0;
  for (const Times &each : times)
    whole += llvm::sum_of(each.launches);
  for (auto [direction, each] : llvm::enumerate(times))
    for (auto [launch, seconds] : llvm::zip_equal(each.entry.launches, each.launches)) {
      const std::string place = launch.sources.empty() ? "(no line)" : launch.sources.front();
      const std::string text = bySubmodule ? moduleText(launch) : launch.text;
      TimedLine &line =
          lines.try_emplace(bySubmodule ? text : place, TimedLine{place, text}).first->second;
      line.seconds[direction] += seconds;
      line.share += seconds / whole;
      line.launches.emplace_back(&launch, seconds);
    }
  std::vector<TimedLine> sorted;
  llvm::append_range(sorted, llvm::make_second_range(lines));
  std::ranges::stable_sort(sorted, std::greater(), &TimedLine::share);
  return sorted;
}

} // namespace

std::vector<TimedLine> timedLines(std::span<const Times> times) {
  std::vector<TimedLine> lines = timedParts(times, /*bySubmodule=*/false);
  if (lines.size() != 1)
    return lines;
  // A model that is made only of PyTorch's own modules has no line but its call.
  std::vector<TimedLine> parts = timedParts(times, /*bySubmodule=*/true);
  return parts.size() > 1 ? parts : lines;
}

std::string launchTable(const Program &program, const Times &times) {
  std::vector<std::vector<std::string>> rows = {
      {times.name, "ms", "GB/s", "algorithm", "module", "kernel", "source"}};
  for (auto [index, launch, seconds] : llvm::enumerate(times.entry.launches, times.launches))
    rows.push_back({std::to_string(index + 1), milliseconds(seconds),
                    llvm::formatv("{0:f1}", launch.bytesMoved / seconds / 1e9), launch.algorithm,
                    moduleText(launch), program.kernels[launch.kernel].name, sourcesText(launch)});
  return tableText("rrrllll", rows);
}

std::string lineTable(std::span<const TimedLine> lines) {
  std::vector<std::vector<std::string>> rows = {{"share", "forward", "backward", "line", "code"}};
  for (const TimedLine &line : lines)
    rows.push_back({llvm::formatv("{0:p1}", line.share), milliseconds(line.seconds[0]),
                    milliseconds(line.seconds[1]), filename(line.place).str(), line.text});
  return tableText("rrrll", rows);
}

std::string totalsText(const Program &program, std::span<const Times> times, int threads) {
  std::vector<std::vector<std::string>> rows;
  for (const Times &each : times)
    rows.push_back({each.name, milliseconds(each.whole) + " ms"});
  return llvm::formatv(
      "Median of {0} runs on {1}{2}:\n{3}", times.front().runs,
      program.target == Target::Cuda ? "the GPU" : countText(threads, "thread", "threads"),
      program.sizes.empty() ? "" : ", at " + sizesText(program.sizes), tableText("lr", rows));
}

} // namespace ssmc
