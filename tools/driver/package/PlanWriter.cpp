#include "tools/driver/package/PlanWriter.h"

#include "tools/driver/support/Arguments.h"
#include "tools/driver/support/Outputs.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

#include <nlohmann/json.hpp>

namespace ssmc {
namespace {

using nlohmann::json;

template <class Range, class Convert>
json arrayOf(const Range &range, Convert convert) {
  json array = json::array();
  std::ranges::transform(range, std::back_inserter(array), convert);
  return array;
}

json argumentJson(const Argument &argument) {
  return {{"role", traitsOf(argument.role).name},
          {"name", argument.name},
          {"label", labelOf(argument)},
          {"kind", argument.kind},
          {"dtype", argument.dtype},
          {"complex", argument.complex},
          {"shape", valuesOf(argument.shape)},
          {"strides", valuesOf(argument.strides)},
          {"feeds_gradient", argument.feedsGradient}};
}

json addressJson(const Address &address) {
  if (address.space == Address::Space::Argument)
    return {{"space", "argument"}, {"argument", address.argument}, {"bytes", address.bytes.value}};
  return {{"space", address.space == Address::Space::Tape ? "tape" : "scratch"},
          {"bytes", address.bytes.value}};
}

json launchJson(const LaunchRecord &launch) {
  return {
      {"kernel", launch.kernel},
      {"module", launch.module},
      {"algorithm", launch.algorithm},
      {"fused", launch.fused},
      {"sources", launch.sources},
      {"bytes_moved", launch.bytesMoved},
      {"conditional", launch.conditional},
      {"buffers", arrayOf(launch.buffers, addressJson)},
      {"ints", valuesOf(launch.ints)},
      {"reals", arrayOf(launch.reals, [](Sized<double> real) { return exactText(real.value); })}};
}

/// Tells two kernels apart without compiling them.
json digestJson(const KernelSource &kernel) {
  return std::to_string(llvm::xxh3_64bits(kernel.code));
}

json checkJson(const Check &check) {
  return {{"message", check.message}, {"guard", check.guard}, {"bounds", check.bounds}};
}

json entryJson(const Entry &entry) {
  return {{"arguments", arrayOf(entry.arguments, argumentJson)},
          {"launches", arrayOf(entry.launches, launchJson)},
          {"scratch_bytes", entry.scratchBytes.value}};
}

} // namespace

size_t alignmentOf(Target target) { return target == Target::Cuda ? SSMC_ALIGNMENT : 64; }

std::string planText(const Program &program, const std::vector<CachedUnit> &units) {
  json kernels = json::array();
  for (auto [kernel, unit] : llvm::zip(program.kernels, units)) {
    if (!llvm::json::isUTF8(unit.library))
      throw Failure(unit.library, "the kernel cache's path is not UTF-8", "set SSMC_CACHE");
    kernels.push_back({{"name", kernel.name},
                       {"symbol", unit.symbol},
                       {"source", unit.source},
                       {"library", unit.library}});
  }
  const json plan = {{"target", program.target == Target::Cuda ? "cuda" : "cpu"},
                     {"alignment", alignmentOf(program.target)},
                     {"kernels", std::move(kernels)},
                     {"kernel_digests", arrayOf(program.kernels, digestJson)},
                     {"forward", entryJson(program.forward)},
                     {"backward", program.backward ? entryJson(*program.backward) : nullptr},
                     {"tape_bytes", program.tapeBytes.value},
                     {"checks", arrayOf(program.checks, checkJson)},
                     {"raised", program.raised},
                     {"_seal", blankSeal()}};
  return plan.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

} // namespace ssmc
