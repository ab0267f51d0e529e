// Compiled kernels, kept by content. Files appear by renaming, so processes can share a cache.
#pragma once

#include "tools/driver/cache/CacheFolder.h"
#include "tools/driver/cache/Progress.h"
#include "tools/driver/toolchain/Toolchain.h"

namespace ssmc {

/// A translation unit and its files in the cache.
struct CachedUnit {
  /// The value of SSMC_KERNEL. It is a hash of the code, so plans and libraries share objects.
  std::string symbol;
  /// The whole source: a comment, the definitions of the macros, and the code.
  std::string text;
  std::string key; ///< Names its files.
  Flags flags;
  std::string source, object;
  std::string library; ///< The shared object that holds it, or empty if it is not batched.
  /// Set if the unit is built in a batch. This file then holds the key of the batch's library.
  std::string batchKeyFile;

  bool isBatched() const { return !batchKeyFile.empty(); }
};

/// A unit with no files yet. `context` covers all that affects the machine code, except the source.
CachedUnit translationUnit(const KernelSource &kernel, const std::string &context);

/// The same for a CPU kernel of a library, which is compiled once for each level (ssmc/level.h).
CachedUnit unitForLevels(const KernelSource &kernel, const std::string &context);

using Batch = std::vector<const CachedUnit *>;

/// How many compilers may run at once: SSMC_JOBS, or else one for each core.
unsigned compilerJobs();

/// Batches of about equal cost, the slowest first. Units that are not batched are each alone.
std::vector<Batch> formBatches(const Batch &units, const Platform &platform);

class KernelCache {
public:
  KernelCache(Target target, const std::string &arch,
              ProgressStyle progress = ProgressStyle::Terminal);

  /// Fills in the paths that the unit's source and object have when compiled with `flags`.
  CachedUnit locate(CachedUnit unit, const Flags &flags) const;

  /// Compiles the units that are missing or damaged, on every core.
  void build(const std::vector<CachedUnit> &units) const;

  /// Locates and builds, so that each `library` is a shared object with the kernel in it.
  std::vector<CachedUnit> get(const std::vector<KernelSource> &kernels) const;

  const Toolchain toolchain;
  const CacheFolder folder;
  /// A hash of the toolchain, to pass as the `context` of a translation unit.
  const std::string context;

private:
  void buildUnit(const CachedUnit &unit) const;
  void buildBatch(const Batch &batch) const;
  /// The shared object that a batched unit went into, or an empty string if that is not known.
  std::string libraryOf(const CachedUnit &unit) const;
  bool isBuilt(const CachedUnit &unit, std::set<std::string> &intactLibraries) const;

  ProgressStyle progressStyle;
};

} // namespace ssmc
