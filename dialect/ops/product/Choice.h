// Which kernel takes a half-precision product on a GPU, if cuBLASLt cannot do all of its epilogue.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

enum class ProductKernel : uint8_t { Library, Mma, Hopper };

void offerProductKernels(Operation *any, Choice &choice);

/// What the choose pass has taken for products of this size.
ProductKernel chosenKernel(ContractOp op);

} // namespace mlir::ssm
