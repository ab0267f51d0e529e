// Runs the launches of one step of a loop, for each step in turn. `step(t)` calls their templates
// with the addresses of step t, and returns the first failure. They share the launch's workspace.
#pragma once

#include "common/launch.h"

namespace ssmc {

template <class Step>
Status run_steps(const Launch &launch, Index steps, const Step &step) {
  // Every step needs the same workspace, so one is enough to measure.
  for (Index t = 0; t < (launch.measure ? 1 : steps); ++t)
    if (const Status failure = step(launch, t))
      return failure;
  return nullptr;
}

} // namespace ssmc
