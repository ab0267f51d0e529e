// Runs a plan from `ssmc compile --plan`: the interface that the Python package binds.
// A `const char *` result is null on success, and otherwise a message as in `ssmc_status`.
#ifndef SSMC_PLAN_H
#define SSMC_PLAN_H

#include "ssmc/runtime.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ssmc_plan ssmc_plan;

/// Loads the plan's kernels, which then stay loaded until the process ends.
SSMC_API const char *ssmc_plan_open(const char *path, ssmc_plan **out);

/// Takes a value for each of the plan's `sizes`, and sets `*out` to null if it does not serve them.
/// Otherwise `*out` is a new plan for them, which may outlive `plan`, and `values` holds the value
/// of each of the plan's `formulas`: an integer, or the bits of a double.
SSMC_API const char *ssmc_plan_resize(const ssmc_plan *plan, const int64_t *sizes, int64_t *values,
                                      ssmc_plan **out);

/// Also frees the tables that the kernels built for this plan.
SSMC_API void ssmc_plan_close(ssmc_plan *plan);

/// Entry 0 is forward and 1 is backward. Call this before the first run with that many threads.
SSMC_API const char *ssmc_plan_scratch_bytes(ssmc_plan *plan, int entry, int threads, size_t *out);

/// `arguments` follows the plan's order. Tape and scratch are aligned to 64 bytes; on CUDA, to 256.
SSMC_API const char *ssmc_plan_run(ssmc_plan *plan, int entry, void *const *arguments, void *tape,
                                   void *scratch, int threads, void *stream);

/// As `ssmc::Exchange`, in common/launch.h.
typedef int (*ssmc_exchange)(int64_t number, const bool *condition, const bool *ready,
                             const void *from, void *to);

/// Like `ssmc_plan_run`, and calls `exchange` for each of the plan's collectives.
SSMC_API const char *ssmc_plan_run_exchanging(ssmc_plan *plan, int entry, void *const *arguments,
                                              void *tape, void *scratch, int threads, void *stream,
                                              ssmc_exchange exchange);

#ifdef __cplusplus
}
#endif

#endif
