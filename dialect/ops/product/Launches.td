// The kernels of matrix products. Lower.cpp chooses among them.

def GemmShape : Problem<"GemmShape", ["batch", "m", "n", "k", "outer"]>;
def MatrixOp
    : BufferArgumentOp<"matrix", "ssmc::Matrix", ["batch", "outer", "group", "row", "column"]>;

class ProductLaunch<string kernel, dag parameters, list<Slot> results>
    : LaunchOp<"product", kernel, parameters, GemmShape,
               [Slot<"matrix", "a">, Slot<"matrix", "b">] # results> {
  let checksProblem = 1;
}

def GemmLaunch : ProductLaunch<"gemm", (ins FloatSums:$element, I64Attr:$groups, BoolAttr:$tf32),
                               [Takes<"store", -1>]>;
def ThinGemmLaunch : ProductLaunch<"thin_gemm", (ins FloatSums:$element, I64Attr:$groups),
                                   [Takes<"store", -1>]>;
// A block's tile of sums is `side` x `side` in the first, and 128 x `columns` in the second.
def MmaGemmLaunch : ProductLaunch<"mma_gemm", (ins I64Attr:$groups, I64Attr:$side),
                                  [Takes<"store", -1>]>;
def HopperGemmLaunch : ProductLaunch<"hopper_gemm", (ins I64Attr:$groups, I64Attr:$columns),
                                     [Takes<"store", -1>]>;
def MatmulLaunch : ProductLaunch<"matmul", (ins FloatSums:$element, BoolAttr:$tf32),
                                 [Slot<"matrix", "c">, Slot<"matrix", "bias", "Optional">]>;
