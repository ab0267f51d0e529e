// Softmax attention.

def AttentionOp : Ssm_Op<"attention", [ValueEffects, Decomposed,
                                       AllElementTypesMatch<["q", "k", "v", "y"]>]> {
  let summary = "y = (softmax(scale q k^T + bias) * keep) v";
  let description = [{
    q is [B, H, queries, D], k is [B, K, keys, D] and v is [B, K, keys, V]. Each H / K heads of q
    share a head of k and v. `bias` and `keep` are [B, H, queries, keys]: the first holds a mask as
    minus infinity, and the second is dropout's factor, which has no gradient. A query whose scores
    are all minus infinity gives zeros. With `causal`, the keys and values after a query's own
    position have no effect on it, even if they are not finite.
  }];
  let arguments = (ins FloatValues:$q, FloatValues:$k, FloatValues:$v, WideFloatValues:$bias,
                       WideFloatValues:$keep, F64Attr:$scale, UnitAttr:$causal);
  let results = (outs FloatValues:$y);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

// The two ops that have the kernels. Neither has a derivative, so they are used only with an
// `ssm.custom` that joins them. All but `bias` and `keep` are [B, steps, heads, features], as the
// linear layers around attention have them. `bounds` holds each query's first key and the one after
// its last. `totals` holds its largest score, and the reciprocal of its sum of exponentials. Their
// log-sum-exp would lose that sum beside a mask of -1e38.
class AttentionKernelOp<string mnemonic, dag stored>
    : Ssm_Op<mnemonic, [ValueEffects, Implements<Evaluated>, MatrixProduct,
                        Lowered<["fusionRules"]>]> {
  let arguments = !con((ins FloatValues:$q, FloatValues:$k, FloatValues:$v, RealValues:$bounds),
                       stored, (ins WideFloatValues:$bias, WideFloatValues:$keep, F64Attr:$scale));
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def AttentionForwardOp : AttentionKernelOp<"attention_forward", (ins)> {
  let results = (outs FloatValues:$y, WideFloatValues:$totals);
}

def AttentionBackwardOp : AttentionKernelOp<"attention_backward",
    (ins WideFloatValues:$totals, FloatValues:$dy, WideFloatValues:$offsets)> {
  let summary = "The gradients of q, k and v. `offsets` is the sum of y * dy for each query.";
  let results = (outs FloatValues:$dq, FloatValues:$dk, FloatValues:$dv);
}
