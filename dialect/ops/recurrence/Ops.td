// The mLSTM, and the three ops that its chunkwise form is made of.
// Sequences are [B, H, S, features], and gates [B, H, S].

// Logarithms of gates are float64: they are few, and their running sums grow with the length.
def LogGates : Ssm_TensorOf<[F64], "f64">;

def MlstmOp : Ssm_Op<"mlstm", [
    ValueEffects, Decomposed, AllElementTypesMatch<["q", "k", "v"]>,
    AllTypesMatch<["q", "k"]>, AllTypesMatch<["input", "forget"]>, AllTypesMatch<["v", "h"]>,
    AllTypesMatch<["c", "lastC"]>, AllTypesMatch<["n", "lastN"]>, AllTypesMatch<["m", "lastM"]>]> {
  let summary = "The stabilised mLSTM recurrence, which gives h for each step and the last state";
  let description = [{
    From the initial c [B, H, dk, dv], n [B, H, dk] and m [B, H], each step does
      m' = max(forget + m, input),   a = exp(forget + m - m'),   b = exp(input - m'),
      c' = a c + b k v^T,   n' = a n + b k,
      h = q^T c' / (max(|q . n'|, exp(-m') sqrt(dk)) + eps sqrt(dk)).
    With `bounded`, the input gate is at most one and m' is zero. With `unnormalised`, the divisor
    is sqrt(dk). With `detached`, the gradient is that of the library mlstm_kernels: it treats n, m
    and the divisor as constants, and so too the total decay of c from the first step to the last.
  }];
  let arguments = (ins FloatValues:$q, FloatValues:$k, FloatValues:$v, LogGates:$input,
                       LogGates:$forget, WideFloatValues:$c, WideFloatValues:$n, LogGates:$m,
                       F64Attr:$eps, UnitAttr:$bounded, UnitAttr:$unnormalised, UnitAttr:$detached);
  let results = (outs FloatValues:$h, WideFloatValues:$lastC, WideFloatValues:$lastN,
                      LogGates:$lastM);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

// This equals a running maximum minus a running sum, but in that form one huge gate would destroy
// the precision of all later steps.
def MlstmStabiliserOp : Ssm_ValueOp<"mlstm_stabiliser", [SameOperandsAndResultType, Lowered<>,
    Requires<"the gates are [B, H, S]", "rankOf(*this) == 3">]> {
  let summary = "m[t] = max(forget[t] + m[t - 1], input[t]), from m[0] = input[0]";
  let arguments = (ins LogGates:$input, LogGates:$forget);
  let results = (outs LogGates:$result);
}

// Step s contributes to step t >= s with the weight exp(source[s] - level[t]), where source <=
// level and level never falls. A cut is a boundary between chunks of `chunk` steps, and cut j has
// the level of step min(j chunk, S - 1). A state is [B, H, dv + 1, dk]: c transposed, and then n.
// With `reverse`, values flow from t back to s. Neither op has a derivative, so both are used only
// with an `ssm.custom` that gives one. With `hopper`, they take the kernels for sm_90a.
class ChunkOp<string mnemonic, dag sequences, list<Trait> traits, dag flags = (ins)>
    : Ssm_ValueOp<mnemonic, [AllTypesMatch<["source", "level", "extra"]>] # traits,
                  differentiable = 0> {
  let arguments = !con(sequences, (ins LogGates:$source, LogGates:$level, LogGates:$extra,
                                       ExtentAttr:$chunk, UnitAttr:$reverse, UnitAttr:$hopper),
                        flags);
  let results = (outs FloatValues:$result);
  let extraClassDeclaration = "MlstmShape sizes();";
}

def MlstmStatesOp : ChunkOp<"mlstm_states",
                            (ins FloatValues:$keys, FloatValues:$values, WideFloatValues:$initial),
                            [MatrixProduct, Lowered<["fusionRules"]>]> {
  let summary = "The state at each cut: `initial` plus the weighted [values, extra] keys^T before it";
  let hasVerifier = 1;
}

def MlstmReadOp : ChunkOp<"mlstm_read", (ins FloatValues:$a, FloatValues:$b, FloatValues:$c,
                                             FloatValues:$own, FloatValues:$states),
                          [InfersType, Implements<MatrixProduct, ["isStoredInSlices"]>,
                           Lowered<["fusionRules", "loopOrders"]>],
                          (ins UnitAttr:$keys)> {
  let summary = "For each step, the weighted sum of (a . b) c over all steps that reach it";
  let description = [{
    Steps of other chunks contribute through `states`. Without `keys`, c holds values, and unless
    `reverse` the result has one more feature: the same sum for values of one. With `keys`, c holds
    keys, the `extra` of the later step is added to a . b, and the result has three more features.
    The first two are the dot products of `own`, which is like c, with the part of the sum that came
    from `states` and with the rest. The third is the kernel's rounding error in the second.
  }];
}
