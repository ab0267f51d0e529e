// What a family of ops adds to the passes, beyond the interfaces of its own ops.
#pragma once

#include "dialect/core/Target.h"
#include "dialect/core/Term.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::ssm {

/// The GPU's costs are counted, not measured. These are the time of one instruction at an H100's
/// rate of issue, and the instructions that one multiplication on tensor cores counts as.
constexpr double picosecondsPerSlot = 1e12 / (132 * 128 * 1.7e9), slotsPerTensorProduct = 0.1;

class Sampler;

/// One way to compute an op.
struct Algorithm {
  std::string name;
  /// The estimated time of forward and backward for each element, or zero if there is no estimate.
  double picoseconds;
  /// Builds the values that replace the op's results. It returns none if the op stays.
  std::function<SmallVector<Term>(OpSite)> build;
  /// Whether it is taken only where a trial has found it right, and faster than the others.
  bool needsTrial = false;
  /// If false, it cannot win at this size, and is taken only if it is asked for.
  bool isWorthTiming = true;
  /// If set, it is the lowering that decides whether this template runs. The algorithm then has a
  /// trial only in a program that launches the template.
  StringRef kernel;
};

/// The algorithms that the families offer for one op. The choose pass takes the cheapest.
struct Choice {
  ssmc::Target target;
  /// Whether a Composite op must become plain ops, which have derivatives of every order.
  bool decompose;

  SmallVector<Algorithm, 3> algorithms;
  /// For `ssmc explain`: what the op computes, and why a faster algorithm was not offered. An op
  /// that is `isCommon` is reported only if it does not take the one with the least estimate.
  bool isCommon = false;
  std::string subject;
  StringRef obstacle;

  /// If `sample` is set, the algorithms can be tried on a device. It builds an op of the same
  /// `sizeClass`, which names all that decides the kernels and their ranking, and gives its
  /// results.
  std::function<SmallVector<Term>(const Sampler &)> sample;
  std::string sizeClass;
  StringRef plain; ///< The algorithm that is the least likely to be wrong.
  /// Where the algorithms have no estimates, this says whether the op is slow enough to be timed.
  double roughPicoseconds = 10;
};

/// Each folder FAMILY of dialect/ops defines one of these, as `FAMILYFamily`. Any hook may be null.
struct Family {
  /// Adds rewrites toward the canonical form, which every pass applies.
  void (*addCanonicalPatterns)(RewritePatternSet &);
  /// Raises idioms that span too many ops for a pattern. It runs before the raising patterns.
  void (*raiseFunction)(func::FuncOp);
  /// Adds patterns that find the family's ops in plainer ones. Later families are tried first.
  void (*addRaisingPatterns)(RewritePatternSet &);
  /// Adds algorithms for an op of this family or an earlier one, and ignores any other op.
  void (*offerAlgorithms)(Operation *, Choice &);
  /// Attaches interfaces to the ops of earlier families.
  void (*attachInterfaces)(MLIRContext &);
};

#define SSM_FAMILY(name) extern const Family name##Family;
#include "SsmFamilies.inc"
#undef SSM_FAMILY

/// In the order of dialect/CMakeLists.txt.
ArrayRef<const Family *> families();

} // namespace mlir::ssm
