// How an `ssm.matrix_scan` becomes the two ops that have its kernels.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Adds the algorithms for a matrix scan.
void offerMatrixScan(MatrixScanOp op, Choice &choice);

/// Adds a GPU's faster algorithms, or says why there are none. The first in `choice` must be the
/// recurrent kernels, with a checkpoint for each `recurrentChunk` steps.
void offerTensorCores(MatrixScanOp op, int64_t recurrentChunk, Choice &choice);

/// The results of `op` from the forward kernel, with the backward kernel as their derivative.
SmallVector<Term> buildMatrixKernels(MatrixScanOp op, OpSite site, int64_t chunk, bool tensorCores);

/// The problem of `ssm.matrix_scan_forward` or `ssm.matrix_scan_backward`.
template <class Op>
MatrixScanShape matrixSizes(Op op) {
  ArrayRef<Extent> k = shapeOf(op.getK());
  return {k[0], k[2], k[1], k[3], shapeOf(op.getV())[3], int64_t(op.getChunk())};
}

inline Extent countChunks(MatrixScanShape sizes) { return ceilDivide(sizes.length, sizes.chunk); }

/// The features of the operand `decay`.
inline Extent countDecays(Decay mode, MatrixScanShape sizes) {
  return mode == Decay::Head ? Extent(1) : mode == Decay::Key ? sizes.keys : sizes.values;
}

/// The shape of `count` states that are stacked as checkpoints are.
inline Shape stackedStates(MatrixScanShape sizes, Extent count = 1) {
  return {sizes.batch, sizes.heads, count * sizes.keys, sizes.values};
}

/// These take the operands in the ops' order, with `extra` last if there is one.
MatrixScanForwardOp buildMatrixForward(ArrayRef<Term> operands, Decay mode, int64_t chunk,
                                       bool tensorCores = false);
MatrixScanBackwardOp buildMatrixBackward(ArrayRef<Term> operands, Decay mode, int64_t chunk,
                                         bool tensorCores = false);

} // namespace mlir::ssm
