#include "tools/driver/package/PlanWriter.h"

#include "tools/driver/support/Arguments.h"
#include "tools/driver/support/OutputFile.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

namespace ssmc {
namespace {

using llvm::json::Array;
using llvm::json::Object;
using llvm::json::Value;

template <class Range, class Convert>
Array arrayOf(const Range &range, Convert convert) {
  return Array(llvm::map_range(range, convert));
}

Value argumentJson(const Argument &argument) {
  return Object{{"role", roleName(argument.role)},
                {"name", argument.name},
                {"label", labelOf(argument)},
                {"kind", argument.kind},
                {"dtype", argument.dtype},
                {"complex", argument.complex},
                {"shape", argument.shape},
                {"strides", argument.strides},
                {"feeds_gradient", argument.feedsGradient}};
}

Value addressJson(const Address &address) {
  if (address.space == Address::Space::Argument)
    return Object{{"space", "argument"}, {"argument", address.argument}, {"bytes", address.bytes}};
  return Object{{"space", address.space == Address::Space::Tape ? "tape" : "scratch"},
                {"bytes", address.bytes}};
}

Value launchJson(const LaunchRecord &launch) {
  return Object{{"kernel", launch.kernel},
                {"module", launch.module},
                {"algorithm", launch.algorithm},
                {"fused", launch.fused},
                {"sources", launch.sources},
                {"bytes_moved", launch.bytesMoved},
                {"conditional", launch.conditional},
                {"buffers", arrayOf(launch.buffers, addressJson)},
                {"ints", launch.ints},
                {"reals", arrayOf(launch.reals, exactText)}};
}

/// Tells two kernels apart without compiling them.
Value digestJson(const KernelSource &kernel) {
  return std::to_string(llvm::xxh3_64bits(kernel.code));
}

Value checkJson(const Check &check) {
  return Object{{"message", check.message}, {"guard", check.guard}};
}

Value entryJson(const Entry &entry) {
  return Object{{"arguments", arrayOf(entry.arguments, argumentJson)},
                {"launches", arrayOf(entry.launches, launchJson)},
                {"scratch_bytes", entry.scratchBytes}};
}

} // namespace

size_t alignmentOf(Target target) { return target == Target::Cuda ? SSMC_ALIGNMENT : 64; }

std::string planText(const Program &program, const std::vector<CachedUnit> &units) {
  Array kernels;
  for (auto [kernel, unit] : llvm::zip(program.kernels, units)) {
    if (!llvm::json::isUTF8(unit.library))
      throw Failure(unit.library, "the kernel cache's path is not UTF-8", "set SSMC_CACHE");
    kernels.push_back(Object{{"name", kernel.name},
                             {"symbol", unit.symbol},
                             {"source", unit.source},
                             {"library", unit.library}});
  }
  const Value plan = Object{{"target", program.target == Target::Cuda ? "cuda" : "cpu"},
                            {"alignment", alignmentOf(program.target)},
                            {"kernels", std::move(kernels)},
                            {"kernel_digests", arrayOf(program.kernels, digestJson)},
                            {"forward", entryJson(program.forward)},
                            {"backward", program.backward ? entryJson(*program.backward) : nullptr},
                            {"tape_bytes", program.tapeBytes},
                            {"checks", arrayOf(program.checks, checkJson)},
                            {"raised", program.raised},
                            {"_seal", blankSeal()}};
  return llvm::formatv("{0}\n", plan);
}

} // namespace ssmc
