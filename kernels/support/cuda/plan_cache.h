// Library handles and plans, made on first use and kept for each device. They belong to the
// launch's resources, and are destroyed with them.
#pragma once

#include "support/cuda/grid.h"

#include <array>
#include <map>
#include <mutex>

namespace ssmc::cuda {

template <class Plan, size_t Fields>
struct PlanCache : Resource {
  /// Its address also identifies this kind of resource.
  static inline std::mutex mutex;
  std::map<std::pair<int, std::array<Index, Fields>>, Plan> plans;

  PlanCache() : Resource{&mutex, destroy_all} {}

  /// Finds or adds this cache. Hold `mutex`; other kinds of resource may be added concurrently.
  static PlanCache &among(Resource **list) {
    Resource *head = __atomic_load_n(list, __ATOMIC_ACQUIRE);
    for (Resource *resource = head; resource; resource = resource->next)
      if (resource->kind == &mutex)
        return *static_cast<PlanCache *>(resource);
    auto *const cache = new PlanCache;
    do
      cache->next = head;
    while (!__atomic_compare_exchange_n(list, &head, static_cast<Resource *>(cache), false,
                                        __ATOMIC_RELEASE, __ATOMIC_ACQUIRE));
    return *cache;
  }

  static void destroy_all(Resource *resource) {
    auto *const cache = static_cast<PlanCache *>(resource);
    int current = 0;
    cudaGetDevice(&current);
    for (const auto &[key, plan] : cache->plans) {
      // Selecting a device makes a context on it, so only do that for one that has a plan.
      if (key.first != current)
        cudaSetDevice(key.first);
      plan.destroy();
      if (key.first != current)
        cudaSetDevice(current);
    }
    delete cache;
  }
};

/// Calls `use(plan)` on the plan for `key`, after `make(plan)` if there is none yet. Both run under
/// a lock, so `use` may set a plan's stream and start its work without another thread between.
/// `plan.destroy()` frees it, also when it is only partly made.
template <class Plan, size_t Fields, class Make, class Use>
Status with_plan(const Launch &launch, const std::array<Index, Fields> &key, Make make, Use use) {
  using Cache = PlanCache<Plan, Fields>;
  int device = 0;
  SSMC_TRY(cudaGetDevice(&device));
  // This binds the device's context, which the libraries need, to a thread that has none yet.
  SSMC_TRY(cudaSetDevice(device));
  const std::lock_guard lock(Cache::mutex);
  auto &plans = Cache::among(launch.resources).plans;
  auto found = plans.find({device, key});
  if (found == plans.end()) {
    Plan plan{};
    if (const Status failure = make(plan)) {
      plan.destroy();
      return failure;
    }
    found = plans.insert({{device, key}, plan}).first;
  }
  return use(found->second);
}

} // namespace ssmc::cuda
