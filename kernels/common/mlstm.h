// The gates of the two mLSTM templates, on both targets. Whichever way values flow, a step gives
// with exp(from + to) to a later one in that order, and a cut gives with its `from` and takes with
// minus that.
#pragma once

#include "common/problems.h"
#include "common/random.h"

namespace ssmc::mlstm {

template <bool Reverse>
SSMC_ANYWHERE double from(double source, double level) {
  return Reverse ? -level : source;
}

template <bool Reverse>
SSMC_ANYWHERE double to(double source, double level) {
  return Reverse ? source : -level;
}

/// What mlstm_read knows of each row before its phases.
template <bool Keys, bool Reverse>
constexpr int count_sums = Keys ? 3 : !Reverse;

SSMC_ANYWHERE Index count_chunks(MlstmShape shape) {
  return (shape.length + shape.chunk - 1) / shape.chunk;
}

/// The step whose level a cut has.
SSMC_ANYWHERE Index step_of_cut(MlstmShape shape, Index cut) {
  return cut * shape.chunk < shape.length ? cut * shape.chunk : shape.length - 1;
}

template <class T>
SSMC_ANYWHERE T *address(Sequence<T> x, Index batch, Index head, Index step) {
  return x.data + batch * x.batch + head * x.head + step * x.step;
}

} // namespace ssmc::mlstm
