// The ssm dialect. Its ops are defined and described in the .td files beside this one.
#pragma once

#include "dialect/core/Indexing.h"
#include "dialect/core/Term.h"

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
  bool tensorCores;

  /// The shortest circular convolution that equals the linear one.
  int64_t transformSize() const;
};

/// As ssmc::MlstmShape.
struct ChunkSizes {
  int64_t batch, heads, length, depth, width, chunk;
  int64_t chunks() const { return llvm::divideCeilSigned(length, chunk); }
};

/// The features that ssm.mlstm_read gives beyond those of its values.
inline int64_t countSums(bool keys, bool reverse) { return keys ? 3 : !reverse; }

/// Whether `filters`, the leading dimensions of a filter, are those of `signal` or else one.
LogicalResult verifySharing(Operation *op, Value signal, ArrayRef<int64_t> filters);

/// sum_l signal[l] exp(x l), as complex numbers.
Term project(Term signal, Value x);
/// Re sum_n v[n] exp(x[n] l), for complex `v`.
Term vandermonde(Term v, Value x, int64_t length, Type element);
/// Differentiating exp(x l) by x brings down a factor of l.
Term timesStep(Term signal);

/// Between complex terms and the parts along a first axis that `ssm.cauchy` takes.
Term toPlanes(ArrayRef<Term> numbers);
SmallVector<Term> fromPlanes(Term planes);

/// Whether `windows` is what `ssm.strided` makes of `whole`.
LogicalResult verifyWindows(Operation *op, Value whole, Value windows, size_t axis,
                            ArrayRef<int64_t> strides, int64_t offset);

} // namespace mlir::ssm

#include "SsmDialect.h.inc"
#include "SsmInterfaces.h.inc"

#define GET_OP_CLASSES
#include "SsmOps.h.inc"
