// The ssm dialect. Its ops are defined and described in the .td files beside this one.
#pragma once

#include "dialect/Indexing.h"
#include "dialect/Term.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::ssm {

template <class Op>
struct RealLinear : OpTrait::TraitBase<Op, RealLinear> {};

/// The three factors of a convolution op, one of which is its result.
struct ConvolutionFactors {
  Value y, u, k;
  int64_t offset;

  /// The shortest circular convolution that equals the linear one.
  int64_t transformSize() const;
};

} // namespace mlir::ssm

#include "SsmDialect.h.inc"
#include "SsmInterfaces.h.inc"

#define GET_OP_CLASSES
#include "SsmOps.h.inc"
