// The arguments of attention's kernels, on both targets. ssm.attention_forward and
// ssm.attention_backward give the formulas.
//
// The stage `scores(batch * heads + head, query, key)` gives a score's bias, and the factor by
// which dropout multiplies its weight. Without `Biased` or `Drops`, that value is known to be 0
// or 1.
#pragma once

#include "common/problems.h"

namespace ssmc {

/// What forward and backward both read.
template <class In>
struct Attending {
  AttentionShape shape;
  Sequence<const In> q, k, v;
  /// For each query, its first key and the one after its last. No other has any effect on it.
  Sequence<const int64_t> bounds;

  SSMC_ANYWHERE Index sharing() const { return shape.heads / shape.key_heads; }
};

/// What backward reads besides, and what it writes. `totals` holds each query's largest score and
/// the reciprocal of its sum of exponentials, and `offsets` its sum of y * dy.
template <class T, class In>
struct AttentionGradients {
  Sequence<const T> totals;
  Sequence<const In> dy;
  Sequence<const T> offsets;
  Sequence<In> dq, dk, dv;
};

} // namespace ssmc
