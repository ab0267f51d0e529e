// Compiled kernels, kept by content. Files appear by renaming, so processes can share a cache.
#pragma once

#include "tools/driver/cache/CacheFolder.h"
#include "tools/driver/cache/Progress.h"
#include "tools/driver/toolchain/Toolchain.h"

namespace ssmc {

/// A translation unit and its files in the cache.
struct CachedUnit {
  /// Its SSMC_KERNEL. Made from its code, so that one object serves every plan, or every library.
  std::string symbol;
  /// The code, after its comment and the two macros.
  std::string text;
  std::string key; ///< Names its files.
  std::vector<std::string> flags;
  std::string source, object;
  std::string library; ///< Empty if the unit is not linked on its own.
  /// If set, the unit is built along with others and has no object. `library` is then a file that
  /// holds the key of their common library.
  bool batched = false;
};

/// A unit with no files. `context` stands for all that its machine code depends on but the code.
CachedUnit translationUnit(const KernelSource &kernel, const std::string &context);

/// The same for a CPU kernel of a library, whose one text serves each level (ssmc/level.h).
CachedUnit unitForLevels(const KernelSource &kernel, const std::string &context);

class KernelCache {
public:
  KernelCache(Toolchain toolchain, ProgressStyle progress);

  const Toolchain &toolchain() const { return tools; }
  const std::string &folder() const { return root.path(); }

  /// Stands for the toolchain, as the context of a translation unit.
  const std::string &context() const { return toolchainKey; }

  /// Adds where the unit's source and its object with these flags are, or will be once built.
  CachedUnit locate(CachedUnit unit, const std::vector<std::string> &flags) const;

  /// Compiles the units that are missing or damaged, on every core.
  void build(const std::vector<CachedUnit> &units) const;

  /// Locates and builds, so that each `library` is a shared object with the kernel in it.
  std::vector<CachedUnit> get(const std::vector<KernelSource> &kernels) const;

private:
  void buildUnit(const CachedUnit &unit) const;
  void buildBatch(const std::vector<const CachedUnit *> &batch) const;
  /// The shared object that a batched unit went into, or an empty string if that is not known.
  std::string libraryOf(const CachedUnit &unit) const;
  bool isBuilt(const CachedUnit &unit, std::set<std::string> &soundLibraries) const;

  Toolchain tools;
  ProgressStyle progressStyle;
  CacheFolder root;
  std::string toolchainKey;
};

} // namespace ssmc
