// Recurrences that are linear in their state. In each, a given decay of exactly zero forgets the
// state even if that is not finite, so that a reset is exact.

include "dialect/core/Base.td"

def ScanValues : Ssm_TensorOf<[F32, F64, Ssm_Complex], "f32, f64 or complex numbers">;

def LinearScanOp
    : Ssm_ValueOp<"linear_scan", [AllTypesMatch<["a", "b", "result"]>, Implements<Splittable>,
                                  Lowered<["fusionRules", "loopOrders"]>]> {
  let summary = "h[t] = a[t] h[t - 1] + b[t] along `axis`, from h[-1] = initial";
  let description = [{
    With `reverse`, the steps run from the last index to the first. With `exclusive`, the result is
    the state before each step.
  }];
  let arguments = (ins ScanValues:$a, ScanValues:$b, ScanValues:$initial, Int64:$axis,
                       UnitAttr:$reverse, UnitAttr:$exclusive);
  let results = (outs ScanValues:$result);
  let extraClassDeclaration = [{
    /// The float64 meaning, for any shape.
    static Elements statesOf(ArrayRef<Extent> shape, int64_t axis, bool reverse, bool exclusive,
                             Operands operands);
  }];
  let hasVerifier = 1;
}

def ComplexScanOp : Ssm_ValueOp<"complex_scan", [
    AllTypesMatch<["aRe", "aIm", "bRe", "bIm"]>, AllTypesMatch<["initialRe", "initialIm"]>,
    SameOperandsAndResultElementType, Lowered<["fusionRules", "loopOrders"]>]> {
  let summary = "An `ssm.linear_scan` of complex numbers, as lower-complex leaves it";
  let description = [{
    Each operand is one part, with a first axis of size one. The result has the real and the
    imaginary parts along its first axis.
  }];
  let arguments = (ins WideFloatValues:$aRe, WideFloatValues:$aIm, WideFloatValues:$bRe,
                       WideFloatValues:$bIm, WideFloatValues:$initialRe, WideFloatValues:$initialIm,
                       Int64:$axis, UnitAttr:$reverse, UnitAttr:$exclusive);
  let results = (outs WideFloatValues:$result);
  let hasVerifier = 1;
}

def LogCumSumExpOp : Ssm_Op<"logcumsumexp", [ValueEffects, Decomposed, SameOperandsAndResultType]> {
  let summary = "result[.., j, ..] = log(sum over i <= j of exp(source[.., i, ..]))";
  let description = "It stays an op until choose, so that raise can find the scans that use it.";
  let arguments = (ins WideFloatValues:$source, Int64:$axis);
  let results = (outs WideFloatValues:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def FeedbackScanOp : Ssm_Op<"feedback_scan", [ValueEffects, Decomposed,
                                              AllTypesMatch<["a", "b", "c", "w", "result"]>]> {
  let summary = "h[t] = a[t] h[t - 1] + b[t] + c[t] sum(w[t] h[t - 1]), from h[-1] = initial";
  let description = [{
    Time is axis 0, and the sum is along the axis `summed`. Raise makes this op of a loop such as
    the delta rule's, and then an `ssm.matrix_scan` of it where it can. Otherwise it becomes a loop
    again.
  }];
  let arguments = (ins ScanValues:$a, ScanValues:$b, ScanValues:$c, ScanValues:$w,
                       ScanValues:$initial, I64Attr:$summed, UnitAttr:$reverse);
  let results = (outs ScanValues:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def MatrixScanOp : Ssm_Op<"matrix_scan", [
    ValueEffects, Decomposed, AttrSizedOperandSegments, AllTypesMatch<["q", "k"]>,
    AllTypesMatch<["v", "y"]>, AllTypesMatch<["initial", "last"]>]> {
  let summary = "A matrix state that gains an outer product at each step, and its read-out";
  let description = [{
    From the state S = initial [B, H, K, V], each step does
      S' = D * S + k (v - erase^T S)^T,   y = q^T S'.
    q, k and erase are [B, H, T, K], and v and y [B, H, T, V]. D is `decay`, which is [B, H, T, 1]
    or, for each key, [B, H, T, K]. With `rates` [H, K, V], `decay` is [B, H, T, V] and
    D[k, v] = exp(decay[v] rates[k, v]), as in Mamba. At most one of `erase` and `rates` is given.
  }];
  let arguments = (ins FloatValues:$q, FloatValues:$k, FloatValues:$v, WideFloatValues:$decay,
                       WideFloatValues:$initial, Optional<FloatValues>:$erase,
                       Optional<WideFloatValues>:$rates);
  let results = (outs FloatValues:$y, WideFloatValues:$last);
  let assemblyFormat = [{
    $q `,` $k `,` $v `,` $decay `,` $initial (`erase` $erase^)? (`rates` $rates^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
