// A loop over steps of time.

include "dialect/core/Base.td"

def LoopOp : Ssm_Op<"loop", [ValueEffects, AttrSizedOperandSegments, IsolatedFromAbove, SingleBlock,
                             Implements<Evaluated, ["evaluateRounded"]>, MatrixProduct,
                             Lowered<["fusionRules"]>]> {
  let summary = "Runs its body for each of `steps` steps, and carries values from one to the next";
  let description = [{
    The body takes the carried values, one slice along axis 0 of each sequence, and the invariants.
    It gives the next carried values, and then its outputs. With `reverse`, the steps run from the
    last index to the first.

    The results are each carry's history, and then each output stacked on axis 0. A history has
    steps + 1 slices, and step t lies between its slices t and t + 1. So the values before and after
    all steps are both views of it, and backward needs no other record of a carry.

    `outlined` names the copy of the body that outline-loops makes for the fuser.
  }];
  let arguments = (ins Variadic<AnyValues>:$initial, Variadic<AnyValues>:$sequences,
                       Variadic<AnyValues>:$invariants, ConfinedAttr<ExtentAttr, [IntPositive]>:$steps,
                       UnitAttr:$reverse, OptionalAttr<FlatSymbolRefAttr>:$outlined);
  let results = (outs Variadic<AnyValues>:$results);
  let regions = (region SizedRegion<1>:$step);
  let assemblyFormat = [{
    $steps `from` `(` $initial `)` `over` `(` $sequences `)` `with` `(` $invariants `)` attr-dict
    `:` functional-type(operands, results) $step
  }];
  let extraClassDeclaration = [{
    Extent length() { return getSteps(); }
    unsigned carries() { return getInitial().size(); }
    /// The body's arguments, which match the operands one to one.
    ValueRange carried() { return getBody()->getArguments().take_front(carries()); }
    ValueRange sliced() { return getBody()->getArguments().slice(carries(), getSequences().size()); }
    ValueRange fixed() { return getBody()->getArguments().take_back(getInvariants().size()); }
    /// What the body gives, which matches the results one to one.
    OperandRange yielded() { return getBody()->getTerminator()->getOperands(); }

    /// Views of a history, or of its cotangent.
    Term beforeSteps(Term history) { return history.slice(0, getReverse(), length()); }
    Term afterSteps(Term history) { return history.slice(0, !getReverse(), length()); }
    Term atStart(Term history) { return history.pick(0, getReverse() ? length() : Extent(0)); }
    Term atEnd(Term history) { return history.pick(0, getReverse() ? Extent(0) : length()); }
    /// The history that these two are the views `atStart` and `afterSteps` of.
    Term historyOf(Term start, Term after);
  }];
  let hasRegionVerifier = 1;
}

def NextOp : Ssm_Op<"next", [Pure, Terminator, HasParent<"LoopOp">]> {
  let arguments = (ins Variadic<AnyValues>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
