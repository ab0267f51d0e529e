// Convolutions as neural networks have them: short filters that mix channels, along one or two axes.

// The three ops are the partial derivatives of
//   sum over b, o, i, p, t of  y[b, o, p] * x[b, i', p * stride - padding + t * dilation] * w[o, i, t],
// where x is zero outside its bounds, so together they are closed under differentiation. The groups
// are as many as x has channels for each of w's, and i' is channel i of the group that o is in.
// As for `ssm.contract`, half-precision operands give an f32 result. With `tf32`, a GPU may round
// f32 operands for its tensor cores.
class WindowOp<string mnemonic, dag factors, list<Trait> traits = [MapsTimeAxis]>
    : Ssm_ValueOp<mnemonic, [Lowered<["fusionRules", "loopOrders"]>] # traits> {
  let arguments = !con(factors, (ins ExtentsAttr:$strides, ExtentsAttr:$padding,
                                     ExtentsAttr:$dilations, UnitAttr:$tf32));
  let results = (outs WideFloatValues:$result);
  let extraClassDeclaration = "struct WindowFactors factors();";
  let hasVerifier = 1;
}

def ConvOp : WindowOp<"conv", (ins FloatValues:$w, FloatValues:$x)> {
  let summary = "y, the convolution";
}

def ConvAdjointOp : WindowOp<"conv_adjoint", (ins FloatValues:$w, FloatValues:$y)> {
  let summary = "x, the transposed convolution";
}

def CorrOp : WindowOp<"corr", (ins FloatValues:$y, FloatValues:$x), []> {
  let summary = "w, the correlation of the two signals";
}
