// Transforms, convolutions and the kernels of state-space models. Each family has a rules file.
// Complex operands are real tensors with an axis of parts, so these ops pass through lower-complex
// unchanged.

include "dialect/Base.td"

class SignalOp<string mnemonic, list<Trait> traits = []> : Ssm_ValueOp<mnemonic, traits> {
  let results = (outs WideFloatValues:$result);
  let hasVerifier = 1;
}

class FourierOp<string mnemonic> : SignalOp<mnemonic, [SameOperandsAndResultElementType]> {
  dag common = (ins WideFloatValues:$source, DefaultValuedAttr<F64Attr, "1.0">:$scale);
  let arguments = common;
}

def RfftOp : FourierOp<"rfft"> {
  let summary = "[..., n] to [..., n/2 + 1, 2]: scale * sum_t x[t] exp(-2 pi i k t / n)";
}

def IrfftOp : FourierOp<"irfft"> {
  let summary = "[..., n/2 + 1, 2] to [..., n]: the inverse of rfft when scale is 1 / n";
}

def FftOp : FourierOp<"fft"> {
  let summary = "[..., n, 2] to [..., n, 2]: scale * sum_t x[t] exp(-+2 pi i k t / n)";
  let arguments = !con(common, (ins UnitAttr:$inverse));
}

// The three convolution ops are the partial derivatives of
//   sum over t, s of  y[..., t] * u[..., s] * k[..., t + offset - s],
// where a tap outside the filter is zero, so together they are closed under differentiation.
// y and u have the same leading dimensions. Where k has size one instead, the filter is shared.
// With `tensorCores`, the kernel may round what it transforms to half precision.
class ConvolutionOp<string mnemonic, dag factors>
    : SignalOp<mnemonic, [SameOperandsAndResultElementType]> {
  let arguments = !con(factors, (ins DefaultValuedAttr<I64Attr, "0">:$offset,
                                     UnitAttr:$tensorCores));
  let extraClassDeclaration = "ConvolutionFactors factors();";
}

def LongConvOp : ConvolutionOp<"long_conv", (ins WideFloatValues:$u, WideFloatValues:$k)> {
  let summary = "y[t] = sum_s u[s] k[t + offset - s]";
}

def LongConvAdjointOp
    : ConvolutionOp<"long_conv_adjoint", (ins WideFloatValues:$y, WideFloatValues:$k)> {
  let summary = "u[s] = sum_t y[t] k[t + offset - s]";
}

def LongCorrOp : ConvolutionOp<"long_corr", (ins WideFloatValues:$y, WideFloatValues:$u)> {
  let summary = "k[j] = sum_t y[t] u[t + offset - j], summed over the rows that share a filter";
}

// Modes are float64: they are few, and an error in x is multiplied by the length.
def Modes : Ssm_TensorOf<[F64], "f64">;

def VandermondeOp : SignalOp<"vandermonde", [SameTypeOperands]> {
  let summary = "[..., N, 2] twice to [..., L]: Re sum_n v[n] exp(x[n] l)";
  let arguments = (ins Modes:$v, Modes:$x);
}

def VandermondeAdjointOp : SignalOp<"vandermonde_adjoint", [AllTypesMatch<["x", "result"]>]> {
  let summary = "[..., L] and [..., N, 2] to [..., N, 2]: sum_l signal[l] exp(x[n] l)";
  let arguments = (ins WideFloatValues:$signal, Modes:$x);
}

// A convolution whose filter is a Vandermonde kernel, which is never formed. The modes have the
// signals' leading dimensions, or size one where they are shared.

def DiagonalConvOp
    : SignalOp<"diagonal_conv", [AllTypesMatch<["u", "result"]>, AllTypesMatch<["v", "x"]>]> {
  let summary = "y[t] = skip u[t] + sum_{s <= t} u[s] Re sum_n v[n] exp(x[n] (t - s))";
  let description = "`skip` is [..., 1]. With `reverse`, time runs backwards.";
  let arguments = (ins WideFloatValues:$u, Modes:$v, Modes:$x, Modes:$skip, UnitAttr:$reverse);
}

def DiagonalCorrOp : SignalOp<"diagonal_corr", [AllTypesMatch<["y", "u"]>]> {
  let summary = "What the gradients of a diagonal_conv's parameters need, as [..., N, 5]";
  let description = [{
    With c = long_corr(y, u), a mode's five values are sum_l c[l] exp(x l) and
    sum_l l c[l] exp(x l), each as two parts, and c[0].
  }];
  let arguments = (ins WideFloatValues:$y, WideFloatValues:$u, Modes:$x);
}

def CauchyOp : SignalOp<"cauchy", [SameOperandsAndResultElementType]> {
  let summary = "r[g, ..., l] = sum_n v[g, ..., n] / (z[..., l] - w[..., n]) ^ power";
  let description = [{
    The first axis holds the parts: real then imaginary, and in `v` and the result for each g in
    turn. One reciprocal serves every g. The derivatives are Cauchy sums too, some with z and w
    changing places.
  }];
  let arguments = (ins WideFloatValues:$v, WideFloatValues:$z, WideFloatValues:$w,
                       DefaultValuedAttr<I64Attr, "1">:$power);
}
