#include "tools/driver/cache/KernelCache.h"

#include "tools/driver/support/Text.h"

#include "llvm/Support/ThreadPool.h"

#include <list>
#include <mutex>

namespace ssmc {
namespace {

constexpr llvm::StringLiteral symbolPrefix = "ssmc_";

constexpr const char *levelsTemplate = R"({0}

#define SSMC_KERNEL SSMC_AT_LEVEL({1})
#define SSMC_NAMESPACE {1}_stages
#define SSMC_BUILD ssmc_{2}
#include "ssmc/level.h"

extern "C" const bool SSMC_AT_LEVEL({1}_extensions)[] = SSMC_ALLOWED_EXTENSIONS;

{3})";

} // namespace

CachedUnit translationUnit(const KernelSource &kernel, const std::string &context) {
  const std::string symbol = symbolPrefix.str() + hashText(context + kernel.code);
  return {symbol,
          llvm::formatv("{0}\n\n#define SSMC_KERNEL {1}\n#define SSMC_NAMESPACE {1}_stages\n\n{2}",
                        llvm::StringRef(kernel.comment).rtrim(), symbol, kernel.code)};
}

CachedUnit unitForLevels(const KernelSource &kernel, const std::string &context) {
  const std::string symbol = symbolPrefix.str() + hashText(context + levelsTemplate + kernel.code);
  return {symbol, llvm::formatv(levelsTemplate, llvm::StringRef(kernel.comment).rtrim(), symbol,
                                hashText(context).substr(0, 8), kernel.code)};
}

KernelCache::KernelCache(Target target, const std::string &arch, ProgressStyle progress)
    : toolchain(target, arch), context(hashText(toolchain.identity())), progressStyle(progress) {}

CachedUnit KernelCache::locate(CachedUnit unit, const Flags &flags) const {
  unit.flags = flags;
  unit.key = flags == toolchain.platform.compileFlags()
                 ? unit.symbol.substr(symbolPrefix.size())
                 : hashText(unit.symbol + llvm::join(flags, " "));
  unit.source = folder.path + "/" + unit.key + toolchain.platform.sourceExtension();
  unit.object = folder.path + "/" + unit.key + ".o";
  return unit;
}

void KernelCache::buildUnit(const CachedUnit &unit) const {
  writeFile(unit.source, unit.text, /*isPrivate=*/true);
  const TemporaryFile object(folder.path, ".o");
  toolchain.compile(unit.source, object.path(), unit.flags);
  CacheFolder::publish(readFile(object.path()), unit.object);
}

void KernelCache::buildBatch(const Batch &batch) const {
  std::string text;
  for (const CachedUnit *unit : batch)
    text += unit->text + "\n#undef SSMC_KERNEL\n#undef SSMC_NAMESPACE\n\n";
  const std::string key = hashText(text);
  const TemporaryFile source(folder.path, toolchain.platform.sourceExtension());
  const TemporaryFile object(folder.path, ".o"), library(folder.path, ".so");
  writeFile(source.path(), text, /*isPrivate=*/true);
  toolchain.compile(source.path(), object.path(), batch.front()->flags);
  toolchain.linkShared({object.path()}, text, library.path());
  CacheFolder::publish(readFile(library.path()), folder.path + "/" + key + ".so");
  for (const CachedUnit *unit : batch) {
    writeFile(unit->source, unit->text, /*isPrivate=*/true);
    CacheFolder::publish(key, unit->batchKeyFile);
  }
}

std::string KernelCache::libraryOf(const CachedUnit &unit) const {
  const std::optional<std::string> key = CacheFolder::use(unit.batchKeyFile);
  return key ? folder.path + "/" + *key + ".so" : "";
}

bool KernelCache::isBuilt(const CachedUnit &unit, std::set<std::string> &intactLibraries) const {
  if (!fs::exists(unit.source))
    return false;
  if (!unit.isBatched())
    return CacheFolder::use(unit.object).has_value();
  const std::string library = libraryOf(unit);
  return intactLibraries.contains(library) ||
         (CacheFolder::use(library) && intactLibraries.insert(library).second);
}

void KernelCache::build(const std::vector<CachedUnit> &units) const {
  Batch missing;
  std::set<std::string> seen, intact;
  for (const CachedUnit &unit : units)
    if (seen.insert(unit.key).second && !isBuilt(unit, intact))
      missing.push_back(&unit);
  if (!missing.empty())
    folder.trim();

  Progress progress(progressStyle, missing.size());
  std::mutex mutex;
  const auto buildSome = [&](const Batch &batch, bool wait) {
    std::list<CacheFolder::Claim> claims;
    std::set<std::string> libraries;
    Batch own, theirs;
    for (const CachedUnit *unit : batch)
      if (!claims.emplace_back(folder, unit->key, wait))
        theirs.push_back(unit);
      else if (!isBuilt(*unit, libraries))
        own.push_back(unit);
    if (!own.empty())
      own[0]->isBatched() ? buildBatch(own) : buildUnit(*own[0]);
    const std::lock_guard lock(mutex);
    llvm::append_range(missing, theirs);
    for (size_t i = theirs.size(); i < batch.size(); ++i)
      progress.advance();
  };

  std::exception_ptr failure;
  std::atomic<bool> stop = false;
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(compilerJobs()));
  const auto submit = [&](const Batch &batch, bool wait) {
    pool.async([&, batch, wait] {
      try {
        if (!stop)
          buildSome(batch, wait);
      } catch (...) {
        if (!stop.exchange(true))
          failure = std::current_exception();
      }
    });
  };
  for (const Batch &batch : formBatches(std::exchange(missing, {}), toolchain.platform))
    submit(batch, /*wait=*/false);
  pool.wait();
  // Now wait for the units that other processes had claimed. A waiting thread holds no other claim,
  // so two processes cannot deadlock.
  for (const CachedUnit *unit : std::exchange(missing, {}))
    submit({unit}, /*wait=*/true);
  pool.wait();
  if (failure)
    std::rethrow_exception(failure);
}

std::vector<CachedUnit> KernelCache::get(const std::vector<KernelSource> &kernels) const {
  std::vector<CachedUnit> units;
  for (const KernelSource &kernel : kernels) {
    CachedUnit &unit = units.emplace_back(
        locate(translationUnit(kernel, context), toolchain.platform.compileFlags()));
    unit.batchKeyFile = folder.path + "/" + unit.key + ".in";
  }
  build(units);
  for (CachedUnit &unit : units)
    unit.library = libraryOf(unit);
  return units;
}

} // namespace ssmc
