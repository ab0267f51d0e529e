#include "tools/driver/cache/PlanCache.h"

#include "runtime/files/BoundedJson.h"
#include "tools/driver/support/Text.h"

#include <nlohmann/json.hpp>

namespace ssmc {
namespace {

/// Differs for each build of this program.
std::string buildStamp() {
  const std::string binary = fs::getMainExecutable("ssmc", nullptr);
  fs::file_status status;
  require(fs::status(binary, status), binary, "read the file");
  return llvm::formatv("{0} {1} {2}", binary, status.getSize(),
                       status.getLastModificationTime().time_since_epoch().count());
}

std::string optionsText(const CompileOptions &options) {
  // Binding every member makes a new option a compile error here.
  const auto &[target, fuse, backward, derivative, stream, hops, algorithm, fusedProducts,
               repeatChecks, sizes, tuning, listsProblems] = options;
  std::string text =
      llvm::formatv("{0} {1} {2} {3} {4} {5} {6} {7} {8} {9} {10} {11}", int(target.kind),
                    target.sm, target.isHopper, fuse, backward, derivative, stream, hops, algorithm,
                    fusedProducts, repeatChecks, listsProblems);
  for (const auto &[name, value] : sizes)
    text += llvm::formatv(" {0}={1}", name, value);
  for (const auto &[name, trials] : tuning) {
    for (const auto &[each, fault] : trials.faults)
      text += llvm::formatv(" {0} {1} {2}", name, each, fault.empty());
    for (const auto &[each, seconds] : trials.seconds)
      text += llvm::formatv(" {0} {1} {2}", name, each, exactText(seconds));
  }
  return text;
}

} // namespace

PlanCache::PlanCache(const KernelCache &kernels, const std::string &graphPath,
                     const CompileOptions &options)
    : folder(kernels.folder) {
  // A pipe can be read only once, and the importer refuses a file that is too large.
  if (uint64_t bytes = 0;
      !fs::is_regular_file(graphPath) || fs::file_size(graphPath, bytes) || bytes > mostJsonBytes)
    return;
  const std::string key =
      hashText(llvm::join_items("\n", buildStamp(), folder.path, kernels.context,
                                optionsText(options), hashText(readFile(graphPath))));
  file = folder.path + "/" + key + ".plan";
}

std::optional<std::string> PlanCache::find() const {
  std::optional<std::string> plan = file.empty() ? std::nullopt : CacheFolder::use(file);
  if (!plan)
    return std::nullopt;
  // The launches are most of a plan, and are not needed here.
  using nlohmann::json;
  const json parsed = json::parse(*plan, [](int depth, json::parse_event_t event, json &key) {
    return depth != 1 || event != json::parse_event_t::key || key == "kernels";
  });
  std::set<std::string> libraries;
  for (const json &kernel : parsed.at("kernels")) {
    const std::string source = kernel.at("source"), library = kernel.at("library");
    if (!fs::exists(source) || (libraries.insert(library).second && !CacheFolder::use(library)))
      return std::nullopt;
    // A kernel also has a file that names its batch.
    const std::string stem = llvm::StringRef(source).rsplit('.').first.str();
    if (!CacheFolder::use(stem + ".in"))
      return std::nullopt;
  }
  return plan;
}

void PlanCache::keep(const std::string &plan) const {
  if (!file.empty())
    folder.offer(plan, file);
}

} // namespace ssmc
