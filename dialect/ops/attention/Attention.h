// What the rules of attention, its algorithms and its lowering share.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// The scores [B, H, queries, keys] of `op` as plain ops, with minus infinity for later keys if it
/// is causal.
Term scoresOf(AttentionOp op, OpSite site);
/// a b^T for each head, widened: [B, H, queries, keys] from [B, H, queries, F] and [B, K, keys, F].
Term productOfHeads(Term a, Term b);

/// The operands are those of each op, in order.
AttentionForwardOp buildAttentionForward(ArrayRef<Term> operands, double scale);
AttentionBackwardOp buildAttentionBackward(ArrayRef<Term> operands, double scale);

/// The sizes of either of those ops.
AttentionShape attentionSizes(Operation *op);

} // namespace mlir::ssm
