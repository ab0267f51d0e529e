#include "runtime/platform/Plan.h"

#include "runtime/core/Failure.h"
#include "runtime/files/ReadFile.h"
#include "runtime/platform/PlanText.h"
#include "ssmc/plan.h"

#include <alloca.h>
#include <dlfcn.h>

namespace ssmc::runtime {

PlanEntry::PlanEntry(const PlanText &plan, const EntryText &text, const int64_t *values)
    : text(text), ints(text.ints.at(values)), reals(text.reals.at(values)) {
  const std::span<const int64_t> numbers = ints;
  tensors.reserve(text.arguments.size());
  for (const auto &[label, dtype, rank, shape, strides] : text.arguments)
    tensors.push_back(describeTensor(label, *dtype, numbers.subspan(shape, rank),
                                     numbers.subspan(strides, rank)));
  arguments = tensors;
  tapeBytes = ints[text.tapeBytes];
  arenaBytes = ints[text.arenaBytes];
  alignment = plan.alignment;
  resources = &kept;
  launches = [](Launcher &launcher, const Entry &entry) {
    const auto &self = static_cast<const PlanEntry &>(entry);
    for (size_t index = 0; index < self.text.steps.size(); ++index)
      self.launch(index, launcher);
  };
}

void PlanEntry::launch(size_t index, Launcher &launcher) const {
  using Space = EntryText::Buffer::Space;
  const EntryText::Step &step = text.steps[index];
  auto **pointers = static_cast<void **>(alloca((step.buffers.size() + 1) * sizeof(void *)));
  for (size_t i = 0; i < step.buffers.size(); ++i) {
    const auto &[space, argument, bytes] = step.buffers[i];
    pointers[i] = space == Space::Argument ? launcher.argument(argument, ints[bytes])
                  : space == Space::Tape   ? launcher.tape(ints[bytes])
                                           : launcher.scratch(ints[bytes]);
  }
  launcher(step.kernel, pointers, ints.data() + step.ints, reals.data() + step.reals);
}

Plan::Plan(const std::string &json, const std::string &place)
    : text(std::make_shared<PlanText>(json, place)) {
  std::vector<int64_t> values(formulaCount());
  if (!serves(text->compiledSizes.data(), values.data()))
    throw Failure(place, "not a valid plan: it does not serve the sizes that it was compiled at");
  makeEntries(values.data());
}

Plan::Plan(const Plan &other, const int64_t *values) : text(other.text) { makeEntries(values); }

void Plan::makeEntries(const int64_t *values) {
  forward.emplace(*text, text->forward, values);
  if (text->backward)
    backward.emplace(*text, *text->backward, values);
}

size_t Plan::sizeCount() const { return text->bounds.size(); }

size_t Plan::formulaCount() const { return text->formulas.size(); }

bool Plan::serves(const int64_t *sizes, int64_t *values) const {
  for (size_t i = 0; i < sizeCount(); ++i)
    if (const auto [least, most] = text->bounds[i]; sizes[i] < least || sizes[i] > most)
      return false;
  return evaluate(text->formulas, text->conditions, sizes, values);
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
    return &*plan->forward;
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

const char *ssmc_plan_resize(const ssmc_plan *plan, const int64_t *sizes, int64_t *values,
                             ssmc_plan **out) {
  if (out)
    *out = nullptr;
  if (!plan || !out || (!sizes && plan->sizeCount() > 0) || (!values && plan->formulaCount() > 0))
    return "ssmc_plan_resize was given a null pointer";
  if (!plan->serves(sizes, values))
    return nullptr;
  return catching(SSMC_INVALID_ARGUMENT, [&] { *out = new ssmc_plan(*plan, values); }).message;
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
  ssmc_call call = SSMC_CALL_INIT;
  call.tape = tape;
  call.scratch = scratch;
  call.stream = stream;
  call.threads = threads;
  return found ? run(*found, arguments, &call, exchange).message : noSuchEntry;
}
