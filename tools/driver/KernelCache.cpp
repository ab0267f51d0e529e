#include "tools/driver/KernelCache.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/ThreadPool.h"

#include <cstdlib>
#include <mutex>
#include <set>
#include <unistd.h>

namespace ssmc {
namespace {

namespace fs = llvm::sys::fs;

constexpr llvm::StringLiteral symbolPrefix = "ssmc_";

std::string hashText(llvm::StringRef text) {
  return llvm::toHex(llvm::BLAKE3::hash<12>(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

std::string chooseFolder() {
  if (const char *chosen = std::getenv("SSMC_CACHE"); chosen && *chosen)
    return chosen;
  if (const char *caches = std::getenv("XDG_CACHE_HOME"); caches && *caches)
    return std::string(caches) + "/ssmc";
  llvm::SmallString<128> home;
  if (!llvm::sys::path::home_directory(home))
    throw Failure("ssmc", "there is no home folder for the kernel cache", "set SSMC_CACHE");
  return std::string(home) + "/.cache/ssmc";
}

/// What is in the cache gets executed, so nobody else may be able to put it there.
std::string openFolder() {
  std::string folder = absolutePath(chooseFolder());
  const std::string advice = "set SSMC_CACHE to a folder that only you can write to";
  fs::file_status status;
  std::error_code error = fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all);
  if (!error)
    error = fs::status(folder + "/", status);
  if (error)
    throw Failure(folder, "cannot create the kernel cache: " + error.message(), advice);
  if (status.getUser() != geteuid() || (status.permissions() & fs::others_write))
    throw Failure(folder, "other users can write to the kernel cache", advice);
  return folder;
}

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
    : tools(std::move(toolchain)), progressStyle(progress), root(openFolder()),
      toolchainKey(hashText(tools.identity())) {}

CachedUnit KernelCache::locate(const KernelSource &kernel) const {
  CachedUnit unit = translationUnit(kernel, toolchainKey);
  const std::string stem = root + "/" + unit.symbol.substr(symbolPrefix.size());
  unit.source = stem + tools.platform().sourceExtension();
  unit.object = stem + ".o";
  unit.library = stem + ".so";
  return unit;
}

void KernelCache::buildUnit(const CachedUnit &unit) const {
  writeFile(unit.source, unit.text);
  const TemporaryFile object(root, ".o");
  tools.compile(unit.source, object.path());
  object.moveTo(unit.object);
  if (unit.library.empty())
    return;
  const TemporaryFile library(root, ".so");
  tools.linkShared({unit.object}, library.path());
  library.moveTo(unit.library);
}

void KernelCache::build(const std::vector<CachedUnit> &units) const {
  const auto isBuilt = [](const CachedUnit &unit) {
    return fs::exists(unit.source) && fs::exists(unit.object) &&
           (unit.library.empty() || fs::exists(unit.library));
  };
  std::vector<const CachedUnit *> missing;
  std::set<std::string> seen;
  for (const CachedUnit &unit : units)
    if (seen.insert(unit.symbol).second && !isBuilt(unit))
      missing.push_back(&unit);
  std::ranges::sort(missing, std::greater(), effort);

  Progress progress(progressStyle, missing.size());
  std::mutex mutex;
  std::exception_ptr failure;
  std::atomic<bool> stop = false;
  llvm::DefaultThreadPool pool;
  for (const CachedUnit *unit : missing)
    pool.async([&, unit] {
      try {
        if (stop)
          return;
        // Another process may have built it by now.
        if (!isBuilt(*unit))
          buildUnit(*unit);
        const std::lock_guard lock(mutex);
        progress.advance();
      } catch (...) {
        if (!stop.exchange(true))
          failure = std::current_exception();
      }
    });
  pool.wait();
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
