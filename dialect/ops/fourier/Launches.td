def FftKind : KernelEnum<"FftKind", ["RealToComplex", "ComplexToReal", "Forward", "Inverse"]>;

def FftLaunch : LaunchOp<"fourier", "fft", (ins FloatSums:$element, FftKind:$kind),
                         Problem<"FftShape", ["rows", "size"]>,
                         [Slot<"pointer", "in">, Slot<"pointer", "out">], (ins RealAttr:$scale)>;
