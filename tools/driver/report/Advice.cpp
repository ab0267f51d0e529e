// Says what would make the slowest lines faster, from their kernels and from the passes' remarks.

#include "tools/driver/report/Times.h"
#include "tools/driver/support/Files.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/Regex.h"

namespace ssmc {
namespace {

struct Advice {
  const char *kernels; ///< A pattern for the templates' names.
  const char *cost, *remedy;
  const char *onGpu = "", *inBackward = ""; ///< Further remedies there.
};

constexpr const char *autocast = " Under bfloat16 autocast, it runs on tensor cores.";

/// The first that matches counts.
constexpr Advice advices[] = {
    {"^run_steps", "a loop, one step after another",
     "If the state enters each step only linearly, the loop becomes a scan: compute gates from the "
     "input alone. Otherwise, a larger batch gives each step more work."},
    {"^thin_gemm", "products with few rows, which mostly read weights",
     "A larger batch costs little more."},
    {"gemm|matmul", "matrix products", "They get faster only with narrower or fewer layers.",
     autocast},
    {"^(direct|cudnn)_co", "convolutions",
     "Their work is that of the channels on both sides times the taps; groups divide it.",
     autocast},
    {"^attention", "attention",
     "Masked keys at either end are skipped, so a sliding window makes its time linear.", autocast},
    {"^(long|tensor|library)_conv|^fft", "Fourier transforms",
     "Each is padded, mostly to a power of two, so a length just above one costs twice as much as "
     "that power."},
    {"^(diagonal_|vandermonde|cauchy|in_tiles)", "a state-space layer",
     "Its work grows with the number of modes."},
    {"^(matrix_scan|tensor_scan|mlstm)", "a recurrence on a matrix state",
     "Its work is that of each head's keys times its values, so more and smaller heads are faster.",
     autocast},
    {"scan$", "a scan, which reads and writes every state", "Its time follows the state's size."},
    {"^search", "a search over all codes", "Its work is that of the codes times their width."},
    {"sort$", "sorting", "`topk` with a small k is faster than a whole sort."},
    {"scatter$|^segment_sum", "sums by index",
     "Their time follows the number of elements that are added.", "",
     " In backward, that is the gradient of a lookup, which a frozen table does not need."},
    {"^transpose", "copies that change the order of axes",
     "They go away if the layers on both sides have the same axis last."},
    {"", "passes over memory", "Values are stored between layers. Return no more than is needed.",
     "", " Freeze what is not trained, so that backward needs fewer."},
};

const Advice &adviceFor(const LaunchRecord &launch) {
  return *llvm::find_if(advices, [&](const Advice &each) {
    return !*each.kernels || llvm::Regex(each.kernels).match(launch.algorithm);
  });
}

/// The launches of one line that one advice is for.
struct Cost {
  double seconds = 0;
  int64_t bytes = 0;
  size_t launches = 0;
};

std::string lineAdvice(const Program &program, const TimedLine &line) {
  std::map<const Advice *, Cost> costs;
  for (const auto &[launch, seconds] : line.launches) {
    Cost &cost = costs[&adviceFor(*launch)];
    cost = {cost.seconds + seconds, cost.bytes + launch->bytesMoved, cost.launches + 1};
  }
  const auto &[advice, cost] =
      *std::ranges::max_element(costs, {}, [](const auto &each) { return each.second.seconds; });
  std::string text =
      llvm::formatv("  {0}, {1:p0}: {2}\n      {3:p0} of it is {4}: {5}, {6} at {7:f1} GB/s.\n",
                    plainText(filename(line.place)), line.share, plainText(line.text),
                    cost.seconds / (line.seconds[0] + line.seconds[1]), advice->cost,
                    countText(cost.launches, "launch", "launches"), bytesText(cost.bytes),
                    cost.bytes / cost.seconds / 1e9);

  // A launch that moves so little takes about as long as one that does nothing.
  constexpr size_t manyLaunches = 16;
  const int64_t fewBytes = program.target == Target::Cuda ? 1 << 20 : 1 << 15;
  if (cost.launches >= manyLaunches && cost.bytes < fewBytes * int64_t(cost.launches))
    return text + "      They are too small to repay their start. Use a larger batch; and if they "
                  "are the steps of a loop, see why it stays unrolled.\n";
  return text + "      " + advice->remedy + (program.target == Target::Cuda ? advice->onGpu : "") +
         (line.seconds[1] > 0 ? advice->inBackward : "") + "\n";
}

} // namespace

std::string adviceText(const Program &program, std::span<const TimedLine> lines) {
  constexpr size_t mostLines = 4;
  constexpr double leastShare = 0.1;
  std::string text = "The slowest lines:\n";
  for (const TimedLine &line : lines.first(std::min(lines.size(), mostLines)))
    if (&line == lines.data() || line.share >= leastShare)
      text += lineAdvice(program, line);

  // These give the reason for which an op did not get a faster algorithm.
  std::string obstacles;
  for (const std::string &remark : program.raised)
    if (llvm::StringRef(remark).contains(", because "))
      obstacles += "  " + plainText(remark) + "\n";
  return obstacles.empty() ? text
                           : text + "\nWhat stands in the way of faster kernels:\n" + obstacles;
}

} // namespace ssmc
