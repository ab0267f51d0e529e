// The sort behind the stand-ins for CUB.
#include "report.h"

#include <algorithm>
#include <cstring>
#include <emulator.h>
#include <vector>

void ssmc::emulator::sort_pairs(void *keys, size_t key_bytes, void *values, size_t value_bytes,
                                size_t count, int bits) {
  log("sort " + std::to_string(count));
  const auto element = [](void *array, size_t bytes, size_t i) {
    return static_cast<char *>(array) + i * bytes;
  };
  std::vector<std::pair<uint64_t, uint64_t>> pairs(count);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&pairs[i].first, element(keys, key_bytes, i), key_bytes);
    std::memcpy(&pairs[i].second, element(values, value_bytes, i), value_bytes);
  }
  std::ranges::stable_sort(pairs, {}, [&](const auto &pair) { return pair.first << (64 - bits); });
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(element(keys, key_bytes, i), &pairs[i].first, key_bytes);
    std::memcpy(element(values, value_bytes, i), &pairs[i].second, value_bytes);
  }
}
