#include "runtime/platform/Plan.h"

#include "runtime/core/Failure.h"
#include "runtime/core/Tensor.h"
#include "runtime/files/ReadFile.h"
#include "ssmc/plan.h"

#include <nlohmann/json.hpp>

#include <alloca.h>
#include <charconv>
#include <dlfcn.h>

namespace ssmc::runtime {
namespace {

using nlohmann::json;
using Space = PlanEntry::Buffer::Space;

PlanEntry::Buffer parseBuffer(const json &buffer, size_t argumentCount) {
  const json &space = buffer.at("space");
  if (space == "tape" || space == "scratch")
    return {space == "tape" ? Space::Tape : Space::Scratch, 0, buffer.at("bytes")};
  const size_t argument = buffer.at("argument");
  if (argument >= argumentCount)
    throw std::out_of_range("a launch names an argument that does not exist");
  return {Space::Argument, argument, buffer.at("bytes")};
}

/// Reals are strings, since JSON has no infinity.
double parseReal(const std::string &text) {
  double real = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), real).ec != std::errc())
    throw std::invalid_argument("'" + text + "' is not a number");
  return real;
}

void parseEntry(const json &plan, const json &description, const std::vector<Kernel> &kernels,
                PlanEntry &entry) {
  for (const json &argument : description.at("arguments")) {
    entry.layouts.push_back({argument.at("label"), argument.at("shape"), argument.at("strides")});
    const auto &[name, shape, strides] = entry.layouts.back();
    const Dtype &dtype = dtypeNamed(argument.at("dtype").get<std::string>());
    entry.tensors.push_back(describeTensor(name, dtype, shape, strides));
  }
  for (const json &launch : description.at("launches")) {
    PlanEntry::Step step{kernels.at(launch.at("kernel")), {}, launch.at("ints"), {}};
    for (const json &buffer : launch.at("buffers"))
      step.buffers.push_back(parseBuffer(buffer, entry.tensors.size()));
    for (const json &real : launch.at("reals"))
      step.reals.push_back(parseReal(real));
    entry.steps.push_back(std::move(step));
  }
  entry.arguments = entry.tensors;
  entry.tapeBytes = plan.at("tape_bytes");
  entry.arenaBytes = description.at("scratch_bytes");
  entry.alignment = plan.at("alignment");
  if (entry.alignment == 0)
    throw std::invalid_argument("its alignment is zero");
  entry.launches = [](Launcher &launcher, const Entry &self) {
    for (const PlanEntry::Step &step : static_cast<const PlanEntry &>(self).steps)
      step.launch(launcher);
  };
}

} // namespace

void PlanEntry::Step::launch(Launcher &launcher) const {
  auto **pointers = static_cast<void **>(alloca((buffers.size() + 1) * sizeof(void *)));
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto &[space, argument, bytes] = buffers[i];
    pointers[i] = space == Space::Argument ? launcher.argument(argument, bytes)
                  : space == Space::Tape   ? launcher.tape(bytes)
                                           : launcher.scratch(bytes);
  }
  launcher(kernel, pointers, ints.data(), reals.data());
}

Plan::Plan(const std::string &text, const std::string &place) {
  const auto invalid = [&](const std::exception &error) {
    return Failure(place, std::string("not a valid plan: ") + error.what(),
                   "write it again with `ssmc compile --plan`");
  };
  try {
    const json plan = json::parse(text);
    std::vector<Kernel> kernels;
    for (const json &kernel : plan.at("kernels"))
      kernels.push_back(
          reinterpret_cast<Kernel>(loadSymbol(kernel.at("library"), kernel.at("symbol"))));
    parseEntry(plan, plan.at("forward"), kernels, forward);
    if (!plan.at("backward").is_null())
      parseEntry(plan, plan.at("backward"), kernels, backward.emplace());
  } catch (const json::exception &error) {
    throw invalid(error);
  } catch (const std::logic_error &error) {
    throw invalid(error);
  }
}

void *loadSymbol(const std::string &library, const std::string &symbol) {
  void *handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (void *address = handle ? dlsym(handle, symbol.c_str()) : nullptr)
    return address;
  const char *reason = dlerror();
  throw Failure(library, std::string("cannot load the kernel: ") + (reason ? reason : symbol));
}

} // namespace ssmc::runtime

using namespace ssmc::runtime;

struct ssmc_plan : Plan {
  using Plan::Plan;
};

namespace {

constexpr const char *noSuchEntry = "the plan has no such entry";

Entry *findEntry(ssmc_plan *plan, int entry) {
  if (plan && entry == 0)
    return &plan->forward;
  return plan && entry == 1 && plan->backward ? &*plan->backward : nullptr;
}

} // namespace

const char *ssmc_plan_open(const char *path, ssmc_plan **out) {
  if (!path || !out)
    return "ssmc_plan_open was given a null pointer";
  *out = nullptr;
  return catching(SSMC_INVALID_FILE, [&] { *out = new ssmc_plan(ssmc::readFile(path), path); })
      .message;
}

void ssmc_plan_close(ssmc_plan *plan) { delete plan; }

const char *ssmc_plan_scratch_bytes(ssmc_plan *plan, int entry, int threads, size_t *out) {
  Entry *found = findEntry(plan, entry);
  return found ? scratchBytes(*found, threads, out).message : noSuchEntry;
}

const char *ssmc_plan_run(ssmc_plan *plan, int entry, void *const *arguments, void *tape,
                          void *scratch, int threads, void *stream) {
  return ssmc_plan_run_exchanging(plan, entry, arguments, tape, scratch, threads, stream, nullptr);
}

const char *ssmc_plan_run_exchanging(ssmc_plan *plan, int entry, void *const *arguments, void *tape,
                                     void *scratch, int threads, void *stream,
                                     ssmc_exchange exchange) {
  const Entry *found = findEntry(plan, entry);
  const ssmc_call call{sizeof call, tape, scratch, stream, threads};
  return found ? run(*found, arguments, &call, exchange).message : noSuchEntry;
}
