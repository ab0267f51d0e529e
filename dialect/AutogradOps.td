// Ops through which a model steers differentiation itself. Verifiers: AutogradRules.cpp.

include "dialect/Base.td"

def WatchOp : Ssm_Op<"watch", [SameOperandsAndResultType]> {
  let summary = "An alias that `ssm.grad` can differentiate by. Removed by functionalize.";
  let arguments = (ins InexactValues:$source);
  let results = (outs InexactValues:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def GradOp : Ssm_Op<"grad", [AttrSizedOperandSegments]> {
  let summary = "`torch.autograd.grad`, by results of `ssm.watch`. Expanded by functionalize.";
  let arguments = (ins Variadic<InexactValues>:$outputs, Variadic<InexactValues>:$cotangents,
                       Variadic<InexactValues>:$inputs);
  let results = (outs Variadic<InexactValues>:$gradients);
  let assemblyFormat = [{
    `(` $outputs `)` `with` `(` $cotangents `)` `by` `(` $inputs `)` attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def CustomOp : Ssm_Op<"custom", [Pure, AttrSizedOperandSegments]> {
  let summary = "`values`, with a derivative by `inputs` that the model spells out";
  let description = [{
    The region takes the op's results and then their cotangents, may use any earlier value, and
    gives a gradient for each input. If it is empty, a cotangent that reaches the op is an error,
    which `refusal` words. A backward need not be linear, so `id` keeps equal calls apart.
    Differentiate removes the op.
  }];
  let arguments = (ins Variadic<InexactValues>:$values, Variadic<InexactValues>:$inputs,
                       I64Attr:$id, OptionalAttr<StrAttr>:$refusal);
  let results = (outs Variadic<InexactValues>:$outputs);
  let regions = (region MaxSizedRegion<1>:$backward);
  let assemblyFormat = [{
    `(` $values `)` `of` `(` $inputs `)` attr-dict `:` functional-type(operands, results) $backward
  }];
  let hasRegionVerifier = 1;
}

def GradientsOp : Ssm_Op<"gradients", [Pure, Terminator, HasParent<"CustomOp">]> {
  let arguments = (ins Variadic<InexactValues>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
