// Divides translation units among the cores. Starting a compiler, reading the headers and linking
// take longer than a simple kernel does, so the kernels for one core are joined into one file.
#include "tools/driver/cache/KernelCache.h"
#include "tools/driver/support/Programs.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Threading.h"

namespace ssmc {
namespace {

/// Larger batches would save little, and would make the progress line jump.
constexpr size_t largestBatch = 32;

/// Roughly the time to compile a unit once the compiler has started, in bytes of a plain kernel.
size_t effortOf(const CachedUnit &unit) {
  size_t weight = 1;
  for (auto [header, factor] : {std::pair{"/in_tiles.h\"", 16},
                                {"_conv.h\"", 6},
                                {"/mlstm_", 6},
                                {"/matrix_scan", 6},
                                {"/tensor_scan", 6},
                                {"/search.h\"", 6},
                                {"gemm.h\"", 4},
                                {"/fft.h\"", 3},
                                {"_corr.h\"", 3},
                                {"/vandermonde", 2}})
    if (llvm::StringRef(unit.text).contains(header))
      weight = std::max<size_t>(weight, factor);
  return weight * unit.text.size();
}

} // namespace

unsigned compilerJobs() {
  unsigned jobs = llvm::hardware_concurrency().compute_thread_count();
  if (const std::string chosen = environmentVariable("SSMC_JOBS");
      !chosen.empty() && (llvm::StringRef(chosen).getAsInteger(10, jobs) || jobs == 0))
    throw Failure("ssmc", "SSMC_JOBS is not a positive whole number");
  return jobs;
}

std::vector<Batch> formBatches(const Batch &units, const Platform &platform) {
  struct Filling {
    size_t effort = 0;
    Batch units;
  };
  const auto batched = size_t(llvm::count_if(units, std::mem_fn(&CachedUnit::isBatched)));
  std::vector<Filling> shared(
      std::max<size_t>(compilerJobs(), llvm::divideCeil(batched, largestBatch)));
  // CUB takes as long as some twenty kernels, so those that use it are compiled together.
  constexpr size_t cubEffort = 40000;
  std::vector<std::pair<size_t, const CachedUnit *>> others;
  for (const CachedUnit *unit : units)
    if (unit->isBatched() && platform.includedBy(unit->text).contains("index/cuda/radix_sort.h")) {
      shared[0].effort = cubEffort;
      shared[0].units.push_back(unit);
    } else {
      others.emplace_back(effortOf(*unit), unit);
    }

  llvm::stable_sort(others, [](const auto &a, const auto &b) { return a.first > b.first; });
  std::vector<Filling> all;
  for (const auto &[effort, unit] : others) {
    Filling &lightest = unit->isBatched() ? *std::ranges::min_element(shared, {}, &Filling::effort)
                                          : all.emplace_back();
    lightest.effort += effort;
    lightest.units.push_back(unit);
  }
  llvm::append_range(all, shared);
  std::ranges::stable_sort(all, std::greater(), &Filling::effort);
  std::vector<Batch> batches;
  for (Filling &filling : all)
    if (!filling.units.empty())
      batches.push_back(std::move(filling.units));
  return batches;
}

} // namespace ssmc
