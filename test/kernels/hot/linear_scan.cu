#include "scan/cuda/linear_scan.h"
#include "stages.h"

namespace ssmc::hot {

/// A minGRU's decay and input, from its gate and its candidate.
template <int Inner>
struct Gates : Stage<0, 2, Inner> {
  Rows<const BFloat> gate, candidate;

  SSMC_HOT_STAGE {
    const auto z = read(run, gate.at<Inner>(c0, c1, c2));
    const auto x = read(run, candidate.at<Inner>(c0, c1, c2));
    SSMC_EACH (v, run) {
      const float kept = ssmc::exp(-ssmc::log1p(ssmc::exp(z[v])));
      out(0, v, kept);
      out(1, v, (1 - kept) * (x[v] >= 0 ? x[v] + 0.5F : sigmoid(x[v])));
    }
  }
};

} // namespace ssmc::hot

SSMC_INSTANTIATE(across, cuda::linear_scan<float, 1, false, false, Load<float>, Gates<2>, Activate>)
SSMC_INSTANTIATE(along,
                 cuda::linear_scan<float, 1, true, true, Load<float>, Gates<1>, Store<float, 1>>)
SSMC_INSTANTIATE(rotating,
                 cuda::linear_scan<float, 2, true, true, Modes<2>, Modes<4>, Planes<float, 2>>)
SSMC_INSTANTIATE(exact,
                 cuda::linear_scan<double, 2, false, false, Modes<2>, Modes<4>, Planes<double, 2>>)
