#include "attention/cuda/attention.h"
#include "attention/cuda/attention_backward.h"
#include "stages.h"

namespace ssmc::hot {

/// A mask of padding, and dropout.
struct MaskAndDrop : Stage<0, 2> {
  Rows<const bool> mask;
  const int64_t *seed;
  Index s0, s1;

  SSMC_HOT_STAGE {
    const auto allowed = read(run, mask.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      out(0, v, allowed[v] ? 0.0F : -__builtin_inff());
      out(1, v, uniform(*seed, 1, c0 * s0 + c1 * s1 + c2 + v) < 0.9F ? 1.1F : 0.0F);
    }
  }
};

} // namespace ssmc::hot

SSMC_INSTANTIATE(causal, cuda::attention<false, false, 128, BFloat, MaskAndDrop>)
SSMC_INSTANTIATE(causal_backward, cuda::attention_backward<false, false, 128, BFloat, MaskAndDrop>)
SSMC_INSTANTIATE(masked, cuda::attention<true, true, 64, Half, MaskAndDrop>)
SSMC_INSTANTIATE(masked_backward, cuda::attention_backward<true, true, 64, Half, MaskAndDrop>)
