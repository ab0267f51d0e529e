// Discrete Fourier transforms. Complex operands are real tensors with an axis of parts, so these
// ops pass through lower-complex unchanged.

include "dialect/core/Base.td"

class SignalOp<string mnemonic, list<Trait> traits = []> : Ssm_ValueOp<mnemonic, traits> {
  let results = (outs WideFloatValues:$result);
  let hasVerifier = 1;
}

class FourierOp<string mnemonic, Trait type>
    : SignalOp<mnemonic, [type, MapsTimeAxis, Lowered<["fusionRules"]>]> {
  dag common = (ins WideFloatValues:$source, DefaultValuedAttr<F64Attr, "1.0">:$scale);
  let arguments = common;
}

def RfftOp : FourierOp<"rfft", InfersType> {
  let hasVerifier = 0;
  let summary = "[..., n] to [..., n/2 + 1, 2]: scale * sum_t x[t] exp(-2 pi i k t / n)";
}

def IrfftOp : FourierOp<"irfft", SameOperandsAndResultElementType> {
  let summary = "[..., n/2 + 1, 2] to [..., n]: the inverse of rfft when scale is 1 / n";
}

def FftOp : FourierOp<"fft", SameOperandsAndResultType> {
  let summary = "[..., n, 2] to [..., n, 2]: scale * sum_t x[t] exp(-+2 pi i k t / n)";
  let arguments = !con(common, (ins UnitAttr:$inverse));
}
