// Finds the variant of a function for a call's sizes, measures it and runs it.
#include "ssmc/sized_library.h"

#include "runtime/core/Failure.h"

#include <cinttypes>
#include <utility>
#include <vector>

namespace ssmc::runtime {

struct SizedFunction::Prepared {
  std::vector<int64_t> sizes;
  size_t scratchBytes;
  Prepared *next;
};

namespace {

constexpr ssmc_status nullResult = {SSMC_INVALID_ARGUMENT, "the place for the result is null"};
constexpr ssmc_status noSuchMember = {SSMC_INVALID_ARGUMENT,
                                      "the arguments struct has no member at this position"};

/// The call, with zeros in the fields that an older caller's struct lacks.
ssmc_call withAllFields(const ssmc_call *call) {
  ssmc_call whole{};
  if (call)
    std::copy_n(reinterpret_cast<const char *>(call), std::min(call->size, sizeof whole),
                reinterpret_cast<char *>(&whole));
  return whole;
}

ssmc_status checkRoom(const ssmc_call &call, const char *name, size_t given, size_t needed) {
  if (given >= needed || (given == 0 && !call.sizes))
    return {};
  return failed(SSMC_INVALID_ARGUMENT, "the call's %s is %zu, but these sizes need %zu", name,
                given, needed);
}

} // namespace

int64_t SizedFunction::sizeOf(const void *sizes, size_t index) const {
  return sizes ? static_cast<const int64_t *>(sizes)[graph.sizes[index].member]
               : graph.variants.front().compiledSizes[index];
}

// It is not inlined, so that its stack is freed before the next variant is tried.
[[gnu::noinline]] ssmc_status SizedFunction::visitIfServed(const Variant &variant,
                                                           const int64_t *sizes, Visitor visit,
                                                           bool &served) const {
  auto *values =
      static_cast<int64_t *>(__builtin_alloca((variant.formulas.size() + 1) * sizeof(int64_t)));
  // The conditions' steps come first, so a variant that does not serve is passed over quickly.
  const size_t first = variant.conditions.empty() ? 0 : std::ranges::max(variant.conditions) + 1;
  served = evaluate(variant.formulas.first(first), variant.conditions, sizes, values);
  for (size_t i = first; served && i < variant.formulas.size(); ++i)
    served = evaluate(variant.formulas[i], sizes, values, values[i]);
  return served ? (variant.*bind)(values, visit) : ssmc_status{};
}

ssmc_status SizedFunction::at(const void *sizes, Visitor visit, size_t *number) const {
  auto *own = static_cast<int64_t *>(__builtin_alloca((graph.sizes.size() + 1) * sizeof(int64_t)));
  for (size_t i = 0; i < graph.sizes.size(); ++i) {
    const SizedGraph::Size &size = graph.sizes[i];
    own[i] = sizeOf(sizes, i);
    if (own[i] < size.least || own[i] > size.most)
      return failed(SSMC_INVALID_ARGUMENT,
                    "the size '%s' is %" PRId64 ", but must be from %" PRId64 " to %" PRId64,
                    size.name, own[i], size.least, size.most);
  }
  for (const Variant &variant : graph.variants) {
    if (number)
      *number = size_t(&variant - graph.variants.data());
    bool served = false;
    if (const ssmc_status status = visitIfServed(variant, own, visit, served); served)
      return status;
  }
  return {SSMC_INVALID_ARGUMENT, "the graph's conditions do not hold at these sizes"};
}

ssmc_status SizedFunction::describe(const void *sizes, size_t member,
                                    ssmc_sized_tensor *out) const {
  return at(sizes, [&](const Bound &bound) -> ssmc_status {
    if (!out)
      return nullResult;
    if (member >= bound.members.size())
      return noSuchMember;
    const ssmc_tensor &tensor = bound.entry.arguments[bound.members[member]];
    std::copy_n(tensor.shape, tensor.rank, out->shape);
    std::copy_n(tensor.strides, tensor.rank, out->strides);
    out->tensor = {tensor.name, tensor.dtype, tensor.rank, out->shape, out->strides, tensor.bytes};
    return {};
  });
}

ssmc_status SizedFunction::mostMemberBytes(size_t member, size_t *out) const {
  if (!out)
    return nullResult;
  *out = 0;
  const auto measure = [&](const Bound &bound) -> ssmc_status {
    if (member >= bound.members.size())
      return noSuchMember;
    *out = std::max(*out, bound.entry.arguments[bound.members[member]].bytes);
    return {};
  };
  for (const Variant &variant : graph.variants)
    if (const ssmc_status status = (variant.*bind)(variant.upperBounds, measure); status.code)
      return status;
  return {};
}

ssmc_status SizedFunction::describeStatus(const void *sizes, int64_t status) const {
  return at(sizes, [&](const Bound &bound) { return bound.function.describeStatus(status); });
}

ssmc_status SizedFunction::tapeBytes(const void *sizes, size_t *out) const {
  return at(sizes, [&](const Bound &bound) -> ssmc_status {
    if (!out)
      return nullResult;
    *out = bound.entry.tapeBytes;
    return {};
  });
}

/// Measures each variant at the sizes that it was compiled for, and keeps the tables. Those which
/// depend on no size then serve every call. A call builds any others in its scratch.
ssmc_status SizedFunction::prepareCpu() {
  if (measuredThreads > 0)
    return {};
  if (const ssmc_status status = graph.chooseLevel(); status.code)
    return status;
  const auto keepTables = [&](const Bound &bound) {
    size_t bytes = 0;
    bound.entry.resources = &resources;
    return runtime::scratchBytes(bound.entry, 1, &bytes);
  };
  bool served = false;
  for (const Variant &variant : graph.variants)
    if (const ssmc_status status =
            visitIfServed(variant, variant.compiledSizes, keepTables, served);
        status.code)
      return status;
  return {};
}

const SizedFunction::Prepared *SizedFunction::findPrepared(const void *sizes) const {
  for (const Prepared *each = prepared; each; each = each->next) {
    size_t same = 0;
    while (same < each->sizes.size() && each->sizes[same] == sizeOf(sizes, same))
      ++same;
    if (same == each->sizes.size())
      return each;
  }
  return nullptr;
}

void SizedFunction::addPrepared(const void *sizes, size_t scratchBytes) {
  std::vector<int64_t> own(graph.sizes.size());
  for (size_t i = 0; i < own.size(); ++i)
    own[i] = sizeOf(sizes, i);
  auto *const added = new Prepared{std::move(own), scratchBytes, prepared};
  while (!prepared.compare_exchange_weak(added->next, added)) {
  }
}

void SizedFunction::noteThreads(int threads) {
  threads = std::max(threads, 1);
  int measured = measuredThreads;
  while (measured < threads && !measuredThreads.compare_exchange_weak(measured, threads)) {
  }
}

ssmc_status SizedFunction::scratchBytes(const void *sizes, int threads, size_t *out) {
  return at(sizes, [&](const Bound &bound) {
    ssmc_status status = onCpu() ? prepareCpu() : ssmc_status{};
    bound.entry.resources = onCpu() ? nullptr : &resources;
    if (!status.code)
      status = runtime::scratchBytes(bound.entry, threads, out);
    if (!status.code && !onCpu() && !findPrepared(sizes))
      status = catching(SSMC_OUT_OF_MEMORY, [&] { addPrepared(sizes, *out); });
    if (!status.code)
      noteThreads(threads);
    return status;
  });
}

ssmc_status SizedFunction::mostScratchBytes(int threads, size_t *out) {
  if (!out)
    return nullResult;
  if (const ssmc_status status = prepareCpu(); status.code)
    return status;
  size_t most = 0;
  const auto measure = [&](const Bound &bound) {
    size_t bytes = 0;
    const ssmc_status status =
        runtime::scratchBytes(bound.entry, threads, &bytes, /*coversSmaller=*/true);
    most = std::max(most, bytes);
    return status;
  };
  for (const Variant &variant : graph.variants)
    if (const ssmc_status status = (variant.*bind)(variant.upperBounds, measure); status.code)
      return status;
  noteThreads(threads);
  *out = most;
  return {};
}

void SizedFunction::release() {
  measuredThreads = 0;
  for (const Prepared *each = prepared.exchange(nullptr); each;)
    delete std::exchange(each, each->next);
  destroy_resources(resources);
}

ssmc_status SizedFunction::run(const void **tensors, const ssmc_call *given) {
  const ssmc_call call = withAllFields(given);
  return at(call.sizes, [&](const Bound &bound) -> ssmc_status {
    Entry &entry = bound.entry;
    entry.measuredThreads = measuredThreads.load();
    if (const ssmc_status status = checkCall(entry, &call); status.code)
      return status;

    size_t scratch = 0;
    if (onCpu()) {
      if (const ssmc_status status = runtime::scratchBytes(entry, call.threads, &scratch);
          status.code)
        return status;
    } else if (const Prepared *found = findPrepared(call.sizes)) {
      scratch = found->scratchBytes;
    } else {
      return {SSMC_INVALID_ARGUMENT, "ask for the scratch size at these sizes first"};
    }
    ssmc_status status = checkRoom(call, "tape_bytes", call.tape_bytes, entry.tapeBytes);
    if (!status.code)
      status = checkRoom(call, "scratch_bytes", call.scratch_bytes, scratch);
    entry.resources = &resources;
    return status.code ? status : bound.function(tensors, &call);
  });
}

ssmc_status SizedFunction::commit(const void *const *tensors, const ssmc_call *call) const {
  return at(withAllFields(call).sizes,
            [&](const Bound &bound) { return bound.state->commit(tensors, call); });
}

} // namespace ssmc::runtime
