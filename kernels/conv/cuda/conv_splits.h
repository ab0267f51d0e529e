// How the on-chip convolutions share out the batch when their channels cannot fill the chip.
#pragma once

#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

/// Calls launch_with(rows_each, splits, parts), and then adds up the parts of a filter's gradient.
/// A multiprocessor runs `workers` at once, each of which takes the time `duration(rows_each)`.
template <ConvResult Result, class Store, class Duration, class LaunchWith>
Status in_splits(const Launch &launch, ConvShape shape, const Store &store, int workers,
                 Duration duration, LaunchWith launch_with) {
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Index rows_each =
      best_rows_each(shape.batch, shape.channels, Index(multiprocessors) * workers, duration);
  const Index splits = ceil_div(shape.batch, rows_each);

  Workspace workspace(launch);
  Parts<float, 1, Store::width> parts;
  if (Result == ConvResult::Filter && splits > 1)
    parts = {workspace, splits, {1, shape.channels, shape.taps}};
  SSMC_TRY(launch_with(rows_each, splits, parts));
  if constexpr (Result == ConvResult::Filter)
    if (splits > 1)
      return add_parts(launch, parts, store);
  return nullptr;
}

} // namespace ssmc::cuda
