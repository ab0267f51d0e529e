// The kernels of state-space models, as sums over their modes. Complex operands are real tensors
// with an axis of parts, so these ops pass through lower-complex unchanged.

// Modes are float64: they are few, and an error in x is multiplied by the length.
def Modes : Ssm_TensorOf<[F64], "f64">;

def VandermondeOp : SignalOp<"vandermonde", [SameTypeOperands, Lowered<>]> {
  let summary = "[..., N, 2] twice to [..., L]: Re sum_n v[n] exp(x[n] l)";
  let arguments = (ins Modes:$v, Modes:$x);
}

def VandermondeAdjointOp
    : SignalOp<"vandermonde_adjoint", [AllTypesMatch<["x", "result"]>,
                                       Lowered<["fusionRules", "loopOrders"]>]> {
  let summary = "[..., L] and [..., N, 2] to [..., N, 2]: sum_l signal[l] exp(x[n] l)";
  let arguments = (ins WideFloatValues:$signal, Modes:$x);
}

// A convolution whose filter is a Vandermonde kernel, which is never formed. The modes have the
// signals' leading dimensions, or size one where they are shared.

def DiagonalConvOp
    : SignalOp<"diagonal_conv", [AllTypesMatch<["u", "result"]>, AllTypesMatch<["v", "x"]>,
                                 Lowered<["fusionRules", "loopOrders"]>]> {
  let summary = "y[t] = skip u[t] + sum_{s <= t} u[s] Re sum_n v[n] exp(x[n] (t - s))";
  let description = "`skip` is [..., 1]. With `reverse`, time runs backwards.";
  let arguments = (ins WideFloatValues:$u, Modes:$v, Modes:$x, Modes:$skip, UnitAttr:$reverse);
}

def DiagonalCorrOp : SignalOp<"diagonal_corr", [AllTypesMatch<["y", "u"]>, InfersType,
                                                Lowered<["fusionRules", "loopOrders"]>]> {
  let hasVerifier = 0;
  let summary = "What the gradients of a diagonal_conv's parameters need, as [..., N, 5]";
  let description = [{
    With c = long_corr(y, u), a mode's five values are sum_l c[l] exp(x l) and
    sum_l l c[l] exp(x l), each as two parts, and c[0].
  }];
  let arguments = (ins WideFloatValues:$y, WideFloatValues:$u, Modes:$x);
}

def CauchyOp : SignalOp<"cauchy", [SameOperandsElementType, InfersType, Lowered<["fusionRules"]>]> {
  let hasVerifier = 0;
  let summary = "r[g, ..., l] = sum_n v[g, ..., n] / (z[..., l] - w[..., n]) ^ power";
  let description = [{
    The first axis holds the parts: real then imaginary, and in `v` and the result for each g in
    turn. One reciprocal serves every g. The derivatives are Cauchy sums too, some with z and w
    changing places.
  }];
  let arguments = (ins WideFloatValues:$v, WideFloatValues:$z, WideFloatValues:$w,
                       DefaultValuedAttr<I64Attr, "1">:$power);
}
