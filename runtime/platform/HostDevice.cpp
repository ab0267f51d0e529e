#include "ssmc/device.h"

#include <algorithm>
#include <cstdlib>
#include <sys/mman.h>

namespace ssmc::runtime {
namespace {

/// Large tensors get huge pages, or strided accesses would miss the TLB every few rows.
Status allocate(size_t bytes, void **out) {
  constexpr size_t hugePage = size_t(2) << 20;
  const bool huge = bytes >= hugePage;
  if (posix_memalign(out, huge ? hugePage : SSMC_ALIGNMENT, std::max<size_t>(bytes, 1)))
    return "out of memory";
  if (huge)
    madvise(*out, bytes, MADV_HUGEPAGE); // Only a hint, which Linux may ignore.
  return nullptr;
}

Status copy(void *to, const void *from, size_t bytes) {
  std::copy_n(static_cast<const char *>(from), bytes, static_cast<char *>(to));
  return nullptr;
}

Status copyStretches(const Copy &stretches, void *) {
  for (Index i = 0; i < stretches.count; ++i) {
    const auto [to, from] = stretches[i];
    copy(to, from, stretches.stretch);
  }
  return nullptr;
}

Status await(const int64_t *from, int64_t *to, void *) { return copy(to, from, sizeof *to); }

Status clear(void *memory, size_t bytes, void *) {
  std::fill_n(static_cast<char *>(memory), bytes, 0);
  return nullptr;
}

} // namespace

constinit const Device hostDevice = {
    allocate,      std::free, copy, copy, []() -> Status { return nullptr; },
    copyStretches, await,     clear};

} // namespace ssmc::runtime
