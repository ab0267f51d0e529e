#include "ssmc/device.h"

#include <algorithm>
#include <cstdlib>

#ifdef _WIN32
#include <malloc.h>
#else
#include <sys/mman.h>
#endif

namespace ssmc::runtime {
namespace {

#ifdef _WIN32

Status allocate(size_t bytes, void **out) {
  *out = _aligned_malloc(std::max<size_t>(bytes, 1), SSMC_ALIGNMENT);
  return *out ? nullptr : "out of memory";
}

void release(void *memory) { _aligned_free(memory); }

#else

/// Large tensors get huge pages, or strided accesses would miss the TLB every few rows.
Status allocate(size_t bytes, void **out) {
  constexpr size_t hugePage = size_t(2) << 20;
  const bool huge = bytes >= hugePage;
  if (posix_memalign(out, huge ? hugePage : SSMC_ALIGNMENT, std::max<size_t>(bytes, 1)))
    return "out of memory";
#ifdef MADV_HUGEPAGE
  if (huge)
    madvise(*out, bytes, MADV_HUGEPAGE); // Only a hint, which Linux may ignore.
#endif
  return nullptr;
}

void release(void *memory) { std::free(memory); }

#endif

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
    allocate, release, copy, copy, []() -> Status { return nullptr; }, copyStretches, await, clear};

} // namespace ssmc::runtime
