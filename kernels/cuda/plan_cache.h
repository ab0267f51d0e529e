// Library plans, made on first use and kept for each device until the process ends. They are never
// destroyed: at exit, CUDA may have shut down first.
#pragma once

#include "cuda/grid.h"

#include <array>
#include <map>
#include <mutex>

namespace ssmc::cuda {

/// Calls `use(plan)` on the plan for `key`, after `make(plan)` if there is none yet. Both run under
/// a lock, so `use` may set a plan's stream and start its work without another thread between.
template <class Plan, size_t Fields, class Make, class Use>
Status with_plan(const std::array<Index, Fields> &key, Make make, Use use) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::array<Index, Fields>>, Plan> plans;
  int device = 0;
  SSMC_TRY(cudaGetDevice(&device));
  const std::lock_guard lock(mutex);
  auto found = plans.find({device, key});
  if (found == plans.end()) {
    Plan plan{};
    SSMC_TRY(make(plan));
    found = plans.insert({{device, key}, plan}).first;
  }
  return use(found->second);
}

} // namespace ssmc::cuda
