// Finds this family's ops in sums of products.
#pragma once

#include "dialect/ops/Match.h"
#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {

LogicalResult raiseVandermonde(SumOfProducts sum, PatternRewriter &rewriter);
LogicalResult raiseCauchy(SumOfProducts sum, PatternRewriter &rewriter);

} // namespace mlir::ssm
