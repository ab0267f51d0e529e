// What the plain and the chunkwise form of an mLSTM share.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

constexpr int64_t timeAxis = 2;

/// The sizes of a chunk op, in the order of ssmc::MlstmShape.
struct ChunkSizes {
  int64_t batch, heads, length, depth, width, chunk;
  int64_t chunks() const { return llvm::divideCeilSigned(length, chunk); }
};

/// How many features ssm.mlstm_read gives beyond those of its operand c.
inline int64_t countSums(bool keys, bool reverse) { return keys ? 3 : !reverse; }

/// With a and b as in recurrence/Ops.td, `level` is minus the running sum of log a, and `source` is
/// log b + level. So the weight of step s at step t is exp(source[s] - level[t]). The rest is
/// attention with those weights, whose results are a sum of values for each step, the same for
/// values of one, and the last state.
class MlstmForm {
public:
  MlstmForm(MlstmOp op, OpSite site);

  /// What divides the sums of values, given the sums of ones.
  Term divisor(Term sums) const;
  /// The op's four results, given h and the last state.
  SmallVector<Term> results(Term h, Term state) const;

  Term source, level;
  Term initial; ///< Laid out as in recurrence/Ops.td, at the level of the first step.

private:
  MlstmOp op;
  Term m;
};

/// The meanings of the two chunk ops, on the row-major elements of their operands.
Elements chunkStates(ChunkSizes sizes, bool reverse, Operands operands);
Elements chunkRead(ChunkSizes sizes, bool keys, bool reverse, Operands operands);

} // namespace mlir::ssm
