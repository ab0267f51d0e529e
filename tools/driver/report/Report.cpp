#include "tools/driver/report/Report.h"

#include "tools/driver/support/Formulas.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

std::string listSection(const std::string &title, const std::vector<std::string> &lines) {
  std::string text = title + (lines.empty() ? ": none\n" : ":\n");
  for (const std::string &line : lines)
    text += "  " + plainText(line) + "\n";
  return text + "\n";
}

std::vector<std::string> checkLines(const Program &program) {
  std::vector<std::string> lines;
  for (const Check &check : program.checks) {
    auto [place, problem] = llvm::StringRef(check.message).split('\n').first.split(": error: ");
    std::string line = place.str() + (check.guard ? ": the value that is read on the host"
                                                  : ": whether " + problem.str());
    if (!llvm::is_contained(lines, line))
      lines.push_back(line);
  }
  return lines;
}

/// Says for which sizes the plan holds.
std::string sizesSection(const Program &program) {
  if (program.sizes.empty())
    return "";
  std::vector<std::string> lines;
  lines.reserve(program.sizes.size() + program.conditions.size());
  for (const Size &size : program.sizes)
    lines.push_back(size.name + " is " + boundsText(size));
  llvm::append_range(lines, conditionsBeyondBounds(program));
  return listSection("Compiled at " + sizesText(program.sizes) + ". The plan holds wherever",
                     lines) +
         (program.fixedBy.empty() ? ""
                                  : listSection("A size is fixed, because", {program.fixedBy}));
}

std::string streamSection(const Program &program) {
  if (!program.stream)
    return "";
  std::vector<std::string> lines;
  for (const auto &[name, isOutput, axis, rate, delay, place] : program.stream->sequences)
    lines.push_back(llvm::formatv("{0}: time is axis {1}, with {2} in a hop{3}", name, axis,
                                  countText(rate, "step", "steps"),
                                  isOutput ? ", and a delay of " + std::to_string(delay) : ""));
  return listSection("Streamed", lines);
}

int64_t bytesMoved(const Entry &entry) {
  int64_t bytes = 0;
  for (const LaunchRecord &launch : entry.launches)
    bytes += launch.bytesMoved;
  return bytes;
}

std::string entrySection(const std::string &title, const Entry &entry) {
  std::string text = llvm::formatv("{0}: {1}, {2} moved\n", title,
                                   countText(entry.launches.size(), "launch", "launches"),
                                   bytesText(bytesMoved(entry)));
  for (auto [index, launch] : llvm::enumerate(entry.launches)) {
    text += llvm::formatv("{0,5}  {1}: {2}, {3}{4}\n", index + 1, plainText(moduleText(launch)),
                          launch.algorithm, bytesText(launch.bytesMoved),
                          launch.conditional                 ? ", only if its branch is taken"
                          : int64_t(index) < entry.preparing ? ", only when the weights change"
                                                             : "");
    if (!launch.fused.empty())
      text += "         ops   " + plainText(llvm::join(launch.fused, ", ")) + "\n";
    if (!launch.sources.empty())
      text += "         from  " + plainText(llvm::join(launch.sources, ", ")) + "\n";
  }
  return text + "\n";
}

} // namespace

std::string moduleText(const LaunchRecord &launch) {
  return launch.module.empty() ? "(model)" : launch.module;
}

std::string hazardsText(const std::vector<Hazard> &hazards) {
  std::string text = hazards.empty() ? "Hazards resolved: none\n" : "Hazards resolved:\n";
  for (auto [index, hazard] : llvm::enumerate(hazards))
    text += llvm::formatv(
        "{0,5}  {1} overwrites {2}, which backward needs; {3}\n"
        "         writes  {4}\n         saved   {5}\n",
        index + 1, hazard.nextCall ? "A second call before backward" : "The model",
        hazard.tensor.empty() ? "a computed value" : "'" + plainText(hazard.tensor) + "'",
        hazard.eagerRaises ? "eager would raise" : "eager would be silently wrong",
        plainText(hazard.write), plainText(hazard.saved));
  if (!hazards.empty())
    text += "       To stay with eager, give each saving line a clone() of what is overwritten.\n";
  return text + "\n";
}

std::string reportText(const Program &program) {
  const Entry &forward = program.forward;
  const Entry backward = program.backward.value_or(Entry{});
  std::string text = streamSection(program) + sizesSection(program) +
                     listSection("Checked on each call", checkLines(program)) +
                     listSection("Raised", program.raised) + entrySection("Forward", forward);
  text += program.backward ? entrySection("Backward", backward)
                           : "Backward: none, since no result needs a gradient\n\n";
  text += llvm::formatv(
      "Total: {0} of {1} for {2}, {3} moved\n",
      countText(forward.launches.size() + backward.launches.size(), "launch", "launches"),
      countText(program.kernels.size(), "kernel", "kernels"),
      program.target == Target::Cuda ? "CUDA" : "the CPU",
      bytesText(bytesMoved(forward) + bytesMoved(backward)));
  text += llvm::formatv(
      "Memory: tape {0}; scratch {1} forward and {2} backward, plus the kernels' workspace\n",
      bytesText(program.tapeBytes.value), bytesText(forward.scratchBytes.value),
      bytesText(backward.scratchBytes.value));
  return text;
}

} // namespace ssmc
