// The kernels of long convolutions. Lower.cpp chooses among them.

def ConvResult : KernelEnum<"ConvResult", ["Output", "Input", "Filter"]>;
def ConvShape : Problem<"ConvShape", ["batch", "channels", "inputs", "taps", "outputs", "offset"]>;

class ConvKernel<string kernel, dag parameters, dag scalars = (ins)>
    : LaunchOp<"conv", kernel, !con((ins FloatSums:$element, ConvResult:$computes), parameters),
               ConvShape, [Gives<"first">, Gives<"second">, Takes<"store">], scalars>;
def LongConvLaunch : ConvKernel<"long_conv", (ins I64Attr:$log2Size)>;
def TensorConvLaunch : ConvKernel<"tensor_conv", (ins I64Attr:$log2Size)>;
def LibraryConvLaunch : ConvKernel<"library_conv", (ins), (ins I64Attr:$size)>;
