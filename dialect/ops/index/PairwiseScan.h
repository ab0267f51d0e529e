// Associative scans written in plain ops, for operations that ssm.cumulative lacks. They need no
// kernel or derivative of their own.
#pragma once

#include "dialect/core/Term.h"

namespace mlir::ssm {

/// Tensors of one shape, whose elements at one place belong together.
using Tuple = SmallVector<Term, 2>;
/// An associative operation on an earlier and a later element.
using Join = function_ref<Tuple(const Tuple &, const Tuple &)>;

/// Each element joined with all before it along `axis`.
Tuple pairwiseScan(const Tuple &x, int64_t axis, Join join);

/// The product of real numbers, which is zero if one is zero though the other has overflowed.
Term timesUnlessZero(Term a, Term b);

/// h[i] = timesUnlessZero(h[i - 1], factors[i]) + terms[i], with h[0] = terms[0].
Term linearRecurrence(Term factors, Term terms, int64_t axis);

} // namespace mlir::ssm
