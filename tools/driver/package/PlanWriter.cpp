#include "tools/driver/package/PlanWriter.h"

#include "runtime/core/FormulaNames.h"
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

json intJson(Sized<int64_t> number) {
  return number.formula < 0 ? json(number.value) : json{{"formula", number.formula}};
}

json realJson(Sized<double> number) {
  return number.formula < 0 ? json(exactText(number.value)) : json{{"formula", number.formula}};
}

json argumentJson(const Argument &argument) {
  return {{"role", traitsOf(argument.role).name},
          {"name", argument.name},
          {"label", labelOf(argument)},
          {"kind", argument.kind},
          {"dtype", argument.dtype},
          {"complex", argument.complex},
          {"shape", arrayOf(argument.shape, intJson)},
          {"strides", arrayOf(argument.strides, intJson)},
          {"feeds_gradient", argument.feedsGradient}};
}

json addressJson(const Address &address) {
  if (address.space == Address::Space::Argument)
    return {
        {"space", "argument"}, {"argument", address.argument}, {"bytes", intJson(address.bytes)}};
  return {{"space", address.space == Address::Space::Tape ? "tape" : "scratch"},
          {"bytes", intJson(address.bytes)}};
}

json launchJson(const LaunchRecord &launch) {
  return {{"kernel", launch.kernel},
          {"module", launch.module},
          {"algorithm", launch.algorithm},
          {"fused", launch.fused},
          {"sources", launch.sources},
          {"bytes_moved", launch.bytesMoved},
          {"conditional", launch.conditional},
          {"buffers", arrayOf(launch.buffers, addressJson)},
          {"ints", arrayOf(launch.ints, intJson)},
          {"reals", arrayOf(launch.reals, realJson)}};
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
          {"scratch_bytes", intJson(entry.scratchBytes)}};
}

json streamJson(const StreamForm &form) {
  const auto sequenceJson = [](const StreamForm::Sequence &sequence) -> json {
    return {{"role", sequence.isOutput ? "output" : "input"},
            {"name", sequence.name},
            {"axis", sequence.axis},
            {"rate", sequence.rate},
            {"delay", sequence.delay}};
  };
  return {{"hop", form.hop},
          {"most_hops", form.mostHops},
          {"limit", form.limit < 0 ? json() : json(form.limit)},
          {"sequences", arrayOf(form.sequences, sequenceJson)}};
}

json formulaJson(const Formula &step) {
  return json::array({formulaNames[size_t(step.kind)], step.a, step.b});
}

json sizesJson(const Program &program) {
  return {
      {"sizes", arrayOf(program.sizes, &Size::name)},
      {"bounds", arrayOf(program.sizes,
                         [](const Size &size) { return json::array({size.least, size.most}); })},
      {"compiled_sizes", arrayOf(program.sizes, &Size::value)},
      {"formulas", arrayOf(program.formulas, formulaJson)},
      {"conditions", program.conditions},
      {"fixed_by", program.fixedBy}};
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
  json plan = {{"target", program.target == Target::Cuda ? "cuda" : "cpu"},
               {"alignment", alignmentOf(program.target)},
               {"kernels", std::move(kernels)},
               {"kernel_digests", arrayOf(program.kernels, digestJson)},
               {"forward", entryJson(program.forward)},
               {"backward", program.backward ? entryJson(*program.backward) : nullptr},
               {"tape_bytes", intJson(program.tapeBytes)},
               {"checks", arrayOf(program.checks, checkJson)},
               {"raised", program.raised},
               {"warnings", program.warnings},
               {"_seal", blankSeal()}};
  if (program.stream)
    plan["stream"] = streamJson(*program.stream);
  if (!program.sizes.empty())
    plan.update(sizesJson(program));
  return plan.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

} // namespace ssmc
