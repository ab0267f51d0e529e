// What mlstm_states and mlstm_read share on both targets. Step s contributes to step t with the
// weight exp(from(s) + to(t)), where s <= t, or s >= t with `Reverse`. A cut is a boundary between
// chunks, where the state is stored. It acts as a step whose `to` is minus its `from`.
#pragma once

#include "common/problems.h"

namespace ssmc::mlstm {

template <bool Reverse>
SSMC_ANYWHERE double from(double source, double level) {
  return Reverse ? -level : source;
}

template <bool Reverse>
SSMC_ANYWHERE double to(double source, double level) {
  return Reverse ? source : -level;
}

/// How many sums mlstm_read computes for each step, besides y, before its phases run.
template <bool Keys, bool Reverse>
constexpr int count_sums = Keys ? 3 : !Reverse;

SSMC_ANYWHERE Index count_chunks(MlstmShape shape) {
  return (shape.length + shape.chunk - 1) / shape.chunk;
}

/// A cut takes its level from the first step after it, or from the last step of the sequence.
SSMC_ANYWHERE Index step_of_cut(MlstmShape shape, Index cut) {
  return cut * shape.chunk < shape.length ? cut * shape.chunk : shape.length - 1;
}

} // namespace ssmc::mlstm
