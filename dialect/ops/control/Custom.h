// Builds an `ssm.custom`, for an algorithm whose kernels bring their own derivative.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// `values`, whose gradients by `inputs` are backward(results, cotangents).
SmallVector<Term> withBackward(
    const SmallVector<Term> &values, const SmallVector<Term> &inputs,
    function_ref<SmallVector<Term>(const SmallVector<Term> &, const SmallVector<Term> &)> backward);

} // namespace mlir::ssm
