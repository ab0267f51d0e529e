// Divides translation units among the cores. nvcc takes far longer to start than to compile a
// simple kernel, so the CUDA kernels for one core are joined into one file.
#pragma once

#include "tools/driver/cache/KernelCache.h"

namespace ssmc {

using Batch = std::vector<const CachedUnit *>;

/// How many compilers may run at once: SSMC_JOBS, or else one for each core.
unsigned compilerJobs();

/// Batches of about equal cost, the slowest first. Units that are not batched are each alone.
std::vector<Batch> formBatches(const Batch &units, const Platform &platform);

/// One source for all of the batch.
std::string batchText(const Batch &batch);

} // namespace ssmc
