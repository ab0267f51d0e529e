// Ops that steer differentiation, write to memory, check values or call other processes.

def NeedsAliasing
    : Requires<"its function has the attribute ssm.aliasing", "tensorsMayAlias(*this)">;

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

def CustomOp : Ssm_Op<"custom", [ValueEffects, AttrSizedOperandSegments]> {
  let summary = "Returns `values`, with a custom derivative by `inputs`, as an autograd.Function does";
  let description = [{
    The region takes the op's results and then their cotangents, may use any earlier value, and
    gives a gradient for each input. If it is empty, differentiating the op is an error with the
    message `refusal`. `id` keeps two calls from being merged, which would be wrong for a backward
    that is not linear. Differentiate removes the op.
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

def AssignOp : Ssm_Op<"assign", [SameTypeOperands, NeedsAliasing]> {
  let summary = "Overwrites the memory of `target`. Removed by functionalize.";
  let arguments = (ins Arg<AnyValues, "", [MemWrite]>:$target, Arg<AnyValues, "", [MemRead]>:$value);
  let assemblyFormat = "$target `,` $value attr-dict `:` type($target)";
}

def RebindOp : Ssm_Op<"rebind", [AllTypesMatch<["memory", "result"]>, NeedsAliasing]> {
  let summary = "`tensor.data = memory`. Removed by functionalize.";
  let description = "The result is an alias of `memory` on the gradient path of `tensor`.";
  let arguments = (ins AnyValues:$memory, AnyValues:$tensor);
  let results = (outs AnyValues:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def CheckOp : Ssm_Op<"check"> {
  let summary = "Fails the call unless every element holds. Functionalize folds it into the status.";
  let description = "A `guard` is an assumption of the recording. A `bounds` check is of an index.";
  let arguments = (ins BoolValues:$holds, StrAttr:$message, UnitAttr:$guard, UnitAttr:$bounds);
  let assemblyFormat = "$holds $message attr-dict `:` type($holds)";
}

def ExchangeOp
    : Ssm_ValueOp<"exchange", [AllTypesMatch<["source", "result"]>, Lowered<["fusionRules"]>],
                  MemoryEffects<[MemRead, MemWrite]>, differentiable = 0> {
  let summary = "Calls back for the caller's collective operation of this number on `source`";
  let description = [{
    The other processes wait for it, so it must happen once and in order. It happens only if
    `ready`, which functionalize makes false after a failed check; otherwise the result may hold
    anything. It has no derivative, and to the interpreter the process is alone.
  }];
  let arguments = (ins RealValues:$source, 0DTensorOf<[I1]>:$ready, I64Attr:$number);
  let results = (outs RealValues:$result);
}
