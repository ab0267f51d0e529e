// Discrete Fourier transforms. Complex operands are real tensors with an axis of parts, so these
// ops pass through lower-complex unchanged.

class SignalOp<string mnemonic, list<Trait> traits = []> : Ssm_ValueOp<mnemonic, traits> {
  let results = (outs WideFloatValues:$result);
  let hasVerifier = 1;
}

// The transform spans the last `axes` axes of the result. Time may be any axis before those.
class FourierOp<string mnemonic, Trait type, int axes>
    : SignalOp<mnemonic, [type, MapsTimeAxis, Lowered<["fusionRules"]>]> {
  dag common = (ins WideFloatValues:$source, DefaultValuedAttr<RealAttr, "1.0">:$scale);
  let arguments = common;
  let extraClassDefinition = [{
    FusionRules $cppClass::fusionRules() { return FusionRules::unfused(1); }
    FailureOr<Axes> $cppClass::operandTimeAxes(int64_t time) {
      return time < rankOf(*this) - }] # axes # [{ ? Axes{time} : FailureOr<Axes>();
    }
  }];
}

def RfftOp : FourierOp<"rfft", InfersType, 2> {
  let hasVerifier = 0;
  let summary = "[..., n] to [..., n/2 + 1, 2]: scale * sum_t x[t] exp(-2 pi i k t / n)";
}

def IrfftOp : FourierOp<"irfft", SameOperandsAndResultElementType, 1> {
  let summary = "[..., n/2 + 1, 2] to [..., n]: the inverse of rfft when scale is 1 / n";
}

def FftOp : FourierOp<"fft", TraitList<[SameOperandsAndResultType,
    Requires<"the shape is [..., n, 2]", "rankOf(*this) > 1 && shapeOf(*this).back() == 2">]>, 2> {
  let hasVerifier = 0;
  let summary = "[..., n, 2] to [..., n, 2]: scale * sum_t x[t] exp(-+2 pi i k t / n)";
  let arguments = !con(common, (ins UnitAttr:$inverse));
}
