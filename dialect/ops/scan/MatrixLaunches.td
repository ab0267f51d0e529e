// The kernels of the matrix scan. common/matrix_scan.h describes their arguments.

include "dialect/ops/scan/MatrixKernels.td"

def MatrixScanShape
    : Problem<"MatrixScanShape", ["batch", "heads", "length", "keys", "values", "chunk"]>;

// Only a GPU's kernels take `paddedKeys`, which is the power of two that holds the keys.
class MatrixLaunch<string kernel, list<string> sequences>
    : LaunchOp<"scan", kernel,
               (ins DecayMode:$mode, BoolAttr:$erases, OptionalAttr<I64Attr>:$paddedKeys),
               MatrixScanShape,
               !foreach(name, ["q", "k", "v", "decay", "extra"] # sequences, Slot<"sequence", name>)>;
class MatrixForwardLaunch<string kernel>
    : MatrixLaunch<kernel, ["initial", "y", "last", "checkpoints"]>;
class MatrixBackwardLaunch<string kernel>
    : MatrixLaunch<kernel, ["checkpoints", "dy", "dlast", "dq", "dk", "dv", "ddecay", "dextra",
                            "dinitial"]>;

def MatrixScanLaunch : MatrixForwardLaunch<"matrix_scan">;
def MatrixScanBackwardLaunch : MatrixBackwardLaunch<"matrix_scan_backward">;
def TensorScanLaunch : MatrixForwardLaunch<"tensor_scan">;
def TensorScanBackwardLaunch : MatrixBackwardLaunch<"tensor_scan_backward">;
