// The stages of an xLSTM block around its mLSTM.
#pragma once

#include "stages.h"

namespace ssmc::hot {

/// Takes y, its sum and the totals so far, and gives the next moment of the normalised row.
template <int Known>
struct Moment : Stage<2 + Known, 1> {
  const double *level;

  SSMC_HOT_STAGE {
    const float floor = ssmc::exp(float(level[c0 + c1]));
    SSMC_EACH (v, run) {
      const float h = in(0, v) / (ssmc::maximum(ssmc::abs(in(1, v)), floor) + 1e-6F);
      out(0, v, Known == 0 ? h : (h - in(1 + Known, v)) * (h - in(1 + Known, v)));
    }
  }
};

/// Stores h, and h after its norm and its gate.
struct Gated : Stage<4, 0> {
  Rows<const BFloat> gate;
  Rows<BFloat> h, y;

  SSMC_HOT_STAGE {
    const auto open = read(run, gate.at(c0, c1, c2));
    auto before = write(run, h.at(c0, c1, c2)), after = write(run, y.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      const float x = in(0, v) / in(1, v);
      before.set(v, x);
      after.set(v, (x - in(2, v)) * ssmc::rsqrt(in(3, v)) * ssmc::sigmoid(open[v]));
    }
    before.finish();
    after.finish();
  }
};

} // namespace ssmc::hot
