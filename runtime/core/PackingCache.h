// Keeps what a stream's kernels have packed of its weights.
#pragma once

#include "common/packed_weights.h"
#include "runtime/core/Buffer.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

namespace ssmc::runtime {

class PackingCache : public PackedWeights {
public:
  PackingCache() : PackedWeights{{&tag, nullptr}, lookUp} {}

  /// While there are any, kernels pack what they read from these. Afterwards they find that again.
  std::vector<std::span<const char>> constants;

  void clear() { kept.clear(); }

private:
  static Packed<void> lookUp(PackedWeights *erased, const Packing &packing, size_t bytes) {
    auto &self = *static_cast<PackingCache *>(erased);
    const Key key{reinterpret_cast<uintptr_t>(packing.source), bytes, std::to_array(packing.form)};
    if (self.constants.empty()) {
      const auto found = self.kept.find(key);
      return found == self.kept.end() ? Packed<void>{} : Packed<void>{found->second.data(), true};
    }
    const auto holdsSource = [&](std::span<const char> memory) {
      return std::get<0>(key) - reinterpret_cast<uintptr_t>(memory.data()) < memory.size();
    };
    if (std::ranges::none_of(self.constants, holdsSource))
      return {};
    return {self.kept.try_emplace(key, bytes).first->second.data(), false};
  }

  using Key = std::tuple<uintptr_t, size_t, std::array<Index, std::size(Packing{}.form)>>;
  std::map<Key, Buffer> kept;
};

} // namespace ssmc::runtime
