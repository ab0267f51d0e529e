// Plans, kept beside their kernels, so that the passes run once for each graph.
#pragma once

#include "passes/CompileOptions.h"
#include "tools/driver/cache/KernelCache.h"

namespace ssmc {

/// The place in the cache for the plan of one graph.
class PlanCache {
public:
  PlanCache(const KernelCache &kernels, const std::string &graphPath,
            const CompileOptions &options);

  /// The plan's text, if it and all its kernels are intact.
  std::optional<std::string> find() const;
  void keep(const std::string &plan) const;

private:
  const CacheFolder &folder;
  std::string file;
};

} // namespace ssmc
