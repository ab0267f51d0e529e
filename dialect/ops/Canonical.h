// Helpers for the rewrites toward the canonical form. However a model spells its views, the passes
// see one form of IR: slices next to the data, then arithmetic, then one arrange. Reshapes that
// merge dimensions move toward the results, until they cancel.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Applies a rule, which builds and returns the op's replacement, or returns null having built
/// nothing. Rules ignore aliasing, so none applies before functionalize.
template <class Op, class Base = std::conditional_t<requires {
                      Op::getInterfaceID();
                    }, OpInterfaceRewritePattern<Op>, OpRewritePattern<Op>>>
struct RulePattern : Base {
  RulePattern(MLIRContext *context, Value (*rule)(Op, OpSite)) : Base(context), rule(rule) {}

  LogicalResult matchAndRewrite(Op op, PatternRewriter &rewriter) const override {
    Value replacement = tensorsMayAlias(op) ? Value() : rule(op, OpSite(rewriter, op.getLoc()));
    if (replacement)
      rewriter.replaceOp(op, replacement);
    return success(bool(replacement));
  }

  Value (*rule)(Op, OpSite);
};

template <class... Ops>
void addRules(RewritePatternSet &patterns, Value (*...rules)(Ops, OpSite)) {
  (patterns.add<RulePattern<Ops>>(patterns.getContext(), rules), ...);
}

template <class Op, class Inverse>
Value cancelInverse(Op op, OpSite) {
  auto inner = op->getOperand(0).template getDefiningOp<Inverse>();
  return inner ? inner->getOperand(0) : Value();
}

/// Adds the rewrites that would make a derivative costly: one gives a lookup a broadcast table,
/// whose gradient would be as large.
void addPatternsAfterDerivatives(RewritePatternSet &patterns);

/// The same constant in another shape.
inline Term refill(Value constant, ArrayRef<Extent> shape, OpSite site) {
  return site.remake(constant.getDefiningOp(), {}, shape, elementOf(constant));
}

} // namespace mlir::ssm
