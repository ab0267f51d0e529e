#include "ssmc/device.h"

#include <algorithm>
#include <cstdlib>

namespace ssmc::runtime {
namespace {

Status allocate(size_t bytes, void **out) {
  return posix_memalign(out, SSMC_ALIGNMENT, std::max<size_t>(bytes, 1)) ? "out of memory"
                                                                         : nullptr;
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

} // namespace

constinit const Device hostDevice = {
    allocate, std::free, copy, copy, []() -> Status { return nullptr; }, copyStretches, await};

} // namespace ssmc::runtime
