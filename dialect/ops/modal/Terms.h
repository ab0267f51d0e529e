// Builds the ops of this family from complex terms, and from sums of products.
#pragma once

#include "dialect/ops/Match.h"

namespace mlir::ssm {

/// sum_l signal[l] exp(x l), as complex numbers.
Term project(Term signal, Value x);
/// Re sum_n v[n] exp(x[n] l), for complex `v`.
Term vandermonde(Term v, Value x, Extent length, Type element);
/// signal[l] times l, the factor that differentiating exp(x l) by x brings down.
Term timesStep(Term signal);

/// Converts complex terms to and from the stacked real and imaginary parts that `ssm.cauchy` takes.
Term toPlanes(ArrayRef<Term> numbers);
SmallVector<Term> fromPlanes(Term planes);

LogicalResult raiseVandermonde(SumOfProducts sum, PatternRewriter &rewriter);
LogicalResult raiseCauchy(SumOfProducts sum, PatternRewriter &rewriter);

} // namespace mlir::ssm
