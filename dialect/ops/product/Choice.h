// Which kernel takes a half-precision product on a GPU, if cuBLASLt cannot do all of its epilogue.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Our own kernels have tiles of 128 x 128 sums, but for the small 64 x 64 and the wide 128 x 256.
enum class ProductKernel : uint8_t { Library, Mma, SmallMma, Hopper, WideHopper };

void offerProductKernels(Operation *op, Choice &choice);

/// What the choose pass has taken for products of this size.
ProductKernel chosenKernel(ContractOp op);

/// Whether mma_gemm may take the product. It may not once it has failed a trial.
bool mayUseMma(ContractOp op);

} // namespace mlir::ssm
