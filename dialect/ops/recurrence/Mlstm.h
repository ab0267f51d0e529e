// What the plain and the chunkwise form of an mLSTM share.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

constexpr int64_t timeAxis = 2;

inline Extent countChunks(MlstmShape sizes) { return ceilDivide(sizes.length, sizes.chunk); }

/// How many features ssm.mlstm_read gives beyond those of its operand c.
inline int64_t countSums(bool keys, bool reverse) { return keys ? 3 : !reverse; }

/// Attention in which step s has the weight exp(source[s] - level[t]) at each step t >= s.
struct ChunkWeights {
  Term source, level;
  Term initial; ///< Laid out as in recurrence/Ops.td, at the level of the first step.
};

/// Minus the running sum of the logarithms of decays, for a state of the type `element`.
Term levelOf(Term logDecays, Type element);

/// Why the target's chunk kernels cannot take these keys and values; empty if they can.
StringRef obstacleToChunks(Value k, Value v, ssmc::Target target);

/// That attention as chunk ops, which have only a first derivative. The results are each step's sum
/// of values, the same for values of one, and the last state.
SmallVector<Term> attendInChunks(Term q, Term k, Term v, const ChunkWeights &weights,
                                 ssmc::Target target);

/// With a and b as in recurrence/Ops.td, `level` is minus the running sum of log a, and `source` is
/// log b + level. The rest of an mLSTM is attention with those weights.
class MlstmForm : public ChunkWeights {
public:
  MlstmForm(MlstmOp op, OpSite site);

  /// What divides the sums of values, given the sums of ones.
  Term divisor(Term sums) const;
  /// The op's four results, given h and the last state.
  SmallVector<Term> results(Term h, Term state) const;

private:
  MlstmOp op;
  Term m;
};

} // namespace mlir::ssm
