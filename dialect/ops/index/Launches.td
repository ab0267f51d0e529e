// The kernels that work along one axis, which is their coordinate c1. Lower.cpp chooses among them.

class ScatterKernel<string kernel>
    : LaunchOp<"index", kernel, (ins AnySums:$element), Extents,
               [Gives<"where">, Gives<"load">, Takes<"store">], (ins ExtentAttr:$targets)>;
def ScatterLaunch : ScatterKernel<"scatter">;
def ShortScatterLaunch : ScatterKernel<"short_scatter">;
def SegmentSumLaunch : ScatterKernel<"segment_sum">;

class SortKernel<string kernel>
    : LaunchOp<"index", kernel, (ins AnySums:$element, BoolAttr:$descending), Extents,
               [Gives<"load">, Takes<"store">], (ins ExtentAttr:$count)>;
def ArgsortLaunch : SortKernel<"argsort">;
def ShortArgsortLaunch : SortKernel<"short_argsort">;

def ScanLaunch : LaunchOp<"recurrence", "scan", (ins AnySums:$element), Extents,
                          [Gives<"load">, Takes<"store">]>;
