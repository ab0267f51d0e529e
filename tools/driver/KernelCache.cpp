#include "tools/driver/KernelCache.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ThreadPool.h"

#include <mutex>
#include <set>

namespace ssmc {
namespace {

namespace fs = llvm::sys::fs;

constexpr llvm::StringLiteral symbolPrefix = "ssmc_";

/// A rough order of compile times, so that the slowest does not start last.
std::pair<int, size_t> effort(const CachedUnit *unit) {
  int rank = 0;
  for (llvm::StringRef header :
       {"/in_tiles.h\"", "_conv.h\"", "/gemm.h\"", "/fft.h\"", "_corr.h\"", "/vandermonde"})
    rank = 2 * rank + llvm::StringRef(unit->text).contains(header);
  return {rank, unit->text.size()};
}

} // namespace

CachedUnit translationUnit(const KernelSource &kernel, const std::string &context) {
  const std::string symbol = symbolPrefix.str() + hashText(context + kernel.code);
  return {symbol,
          llvm::formatv("{0}\n\n#define SSMC_KERNEL {1}\n#define SSMC_NAMESPACE {1}_stages\n\n{2}",
                        llvm::StringRef(kernel.comment).rtrim(), symbol, kernel.code)};
}

KernelCache::KernelCache(Toolchain toolchain, ProgressStyle progress)
    : tools(std::move(toolchain)), progressStyle(progress),
      toolchainKey(hashText(tools.identity())) {}

CachedUnit KernelCache::locate(const KernelSource &kernel) const {
  CachedUnit unit = translationUnit(kernel, toolchainKey);
  const std::string stem = folder() + "/" + unit.symbol.substr(symbolPrefix.size());
  unit.source = stem + tools.platform().sourceExtension();
  unit.object = stem + ".o";
  unit.library = stem + ".so";
  return unit;
}

void KernelCache::buildUnit(const CachedUnit &unit) const {
  writeFile(unit.source, unit.text, /*isPrivate=*/true);
  const TemporaryFile object(folder(), ".o");
  tools.compile(unit.source, object.path());
  CacheFolder::publish(object, unit.object);
  if (unit.library.empty())
    return;
  const TemporaryFile library(folder(), ".so");
  tools.linkShared({object.path()}, library.path());
  CacheFolder::publish(library, unit.library);
}

void KernelCache::build(const std::vector<CachedUnit> &units) const {
  const auto isBuilt = [](const CachedUnit &unit) {
    return fs::exists(unit.source) && CacheFolder::use(unit.object) &&
           (unit.library.empty() || CacheFolder::use(unit.library));
  };
  std::vector<const CachedUnit *> missing;
  std::set<std::string> seen;
  for (const CachedUnit &unit : units)
    if (seen.insert(unit.symbol).second && !isBuilt(unit))
      missing.push_back(&unit);
  std::ranges::sort(missing, std::greater(), effort);
  if (!missing.empty())
    root.trim();

  Progress progress(progressStyle, missing.size());
  std::mutex mutex;
  std::exception_ptr failure;
  std::atomic<bool> stop = false;
  // What another process is building is left until last, so that they share the work.
  llvm::DefaultThreadPool pool;
  for (const bool wait : {false, true}) {
    for (const CachedUnit *unit : std::exchange(missing, {}))
      pool.async([&, unit] {
        try {
          if (stop)
            return;
          const CacheFolder::Claim claim(root, unit->symbol.substr(symbolPrefix.size()), wait);
          if (claim && !isBuilt(*unit))
            buildUnit(*unit);
          const std::lock_guard lock(mutex);
          claim ? progress.advance() : missing.push_back(unit);
        } catch (...) {
          if (!stop.exchange(true))
            failure = std::current_exception();
        }
      });
    pool.wait();
  }
  if (failure)
    std::rethrow_exception(failure);
}

std::vector<CachedUnit> KernelCache::get(const std::vector<KernelSource> &kernels) const {
  std::vector<CachedUnit> units;
  units.reserve(kernels.size());
  for (const KernelSource &kernel : kernels)
    units.push_back(locate(kernel));
  build(units);
  return units;
}

} // namespace ssmc
