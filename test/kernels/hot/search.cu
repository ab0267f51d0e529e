#include "search/cuda/search.h"
#include "stages.h"

namespace ssmc::hot {

/// The farthest code of the query's group, and the nearest of any other.
struct Mine : Stage<1, 2, 2, 4> {
  const float *query_lengths, *code_lengths;
  const int64_t *query_groups, *code_groups;

  SSMC_HOT_STAGE {
    const float own = query_lengths[c1];
    const int64_t group = query_groups[c1];
    const auto theirs = read(run, code_lengths + c2);
    const auto groups = read(run, code_groups + c2);
    SSMC_EACH (v, run) {
      const float distance = ssmc::sqrt(maximum(own + theirs[v] - 2 * in(0, v), 0.0F));
      out(0, v, distance * float(groups[v] == group));
      out(1, v, groups[v] == group ? -INFINITY : -distance);
    }
  }
};

} // namespace ssmc::hot

SSMC_INSTANTIATE(mining, cuda::search<float, 3, Load<float>, Load<float>, Mine, Planes<int64_t, 2>>)
