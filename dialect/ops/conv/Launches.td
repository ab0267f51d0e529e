// The kernels of convolutions. Lower.cpp chooses among those of the long ones.

def ConvResult : KernelEnum<"ConvResult", ["Output", "Input", "Filter"]>;
def ConvShape : Problem<"ConvShape", ["batch", "channels", "inputs", "taps", "outputs", "offset"]>;

class ConvKernel<string kernel, dag parameters, dag scalars = (ins)>
    : LaunchOp<"conv", kernel, !con((ins FloatSums:$element, ConvResult:$computes), parameters),
               ConvShape, [Gives<"first">, Gives<"second">, Takes<"store">], scalars>;
def LongConvLaunch : ConvKernel<"long_conv", (ins I64Attr:$log2Size)>;
def TensorConvLaunch : ConvKernel<"tensor_conv", (ins I64Attr:$log2Size)>;
def LibraryConvLaunch : ConvKernel<"library_conv", (ins), (ins I64Attr:$size)>;

// The kernels of the ops in Windows.td. common/problems.h describes their arguments.
def WindowShape : Problem<"WindowShape", [
    "batch", "groups", "inputs", "outputs",
    "x_rows", "y_rows", "row_taps", "row_stride", "row_padding", "row_dilation",
    "x_columns", "y_columns", "column_taps", "column_stride", "column_padding", "column_dilation"]>;

def DirectConvLaunch
    : LaunchOp<"conv", "direct_conv", (ins FloatSums:$element, BoolAttr:$adjoint, BoolAttr:$depthwise),
               WindowShape, [Slot<"pointer", "w">, Gives<"load">, Takes<"store">]>;
def DirectCorrLaunch
    : LaunchOp<"conv", "direct_corr", (ins FloatSums:$element, BoolAttr:$depthwise), WindowShape,
               [Gives<"y">, Gives<"x">, Slot<"pointer", "w">]>;
def CudnnConvLaunch
    : LaunchOp<"conv", "cudnn_conv", (ins ConvResult:$computes, BoolAttr:$tf32), WindowShape,
               [Slot<"pointer", "y">, Slot<"pointer", "x">, Slot<"pointer", "w">]>;
