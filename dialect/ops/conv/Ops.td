// Convolutions whose filter may be as long as the signal.

// The three convolution ops are the partial derivatives of
//   sum over t, s of  y[..., t] * u[..., s] * k[..., t + offset - s],
// where a tap outside the filter is zero, so together they are closed under differentiation.
// y and u have the same leading dimensions. Where k has size one instead, the filter is shared.
// With `tensorCores`, the kernel may round what it transforms to half precision.
class ConvolutionOp<string mnemonic, dag factors>
    : SignalOp<mnemonic, [SameOperandsAndResultElementType,
                          Lowered<["fusionRules", "loopOrders"]>]> {
  let arguments = !con(factors, (ins DefaultValuedAttr<ExtentAttr, "0">:$offset,
                                     UnitAttr:$tensorCores));
  let extraClassDeclaration = "struct ConvolutionFactors factors();";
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
