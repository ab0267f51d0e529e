// The kernels of the scans.

// A number has two `parts` if it is complex.
def LinearScanLaunch
    : LaunchOp<"scan", "linear_scan",
               (ins FloatSums:$element, I64Attr:$parts, BoolAttr:$reverse, BoolAttr:$exclusive),
               Extents, [Gives<"initial", -1>, Gives<"load", -1>, Takes<"store", -1>]> {
  let checksProblem = 1;
}
