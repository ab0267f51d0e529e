// The two ops that have the kernels of `ssm.matrix_scan`. Neither has a derivative, so they are
// used only with an `ssm.custom` that joins them.
//
// Sequences are [B, T, H, features], because results are row-major and the linear layers around a
// scan have the heads of a step side by side. States are [B, H, K, V], and `checkpoints` stacks the
// one before each `chunk` steps along K. `extra` is the rates [1, H, K, V] if `mode` says so, and
// otherwise erase.

#ifndef SSM_SCAN_MATRIX_KERNELS_TD
#define SSM_SCAN_MATRIX_KERNELS_TD

def DecayMode : KernelEnum<"Decay", ["Head", "Key", "Rates"]>;

class MatrixKernelOp<string mnemonic, dag operands>
    : Ssm_Op<mnemonic, [ValueEffects, Implements<Evaluated>, MatrixProduct,
                        Lowered<["fusionRules"]>]> {
  let arguments = !con((ins FloatValues:$q, FloatValues:$k, FloatValues:$v, FloatValues:$decay),
                       operands, (ins Optional<FloatValues>:$extra, DecayMode:$mode, I64Attr:$chunk,
                                      UnitAttr:$tensorCores));
  let assemblyFormat = "$mode operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def MatrixScanForwardOp : MatrixKernelOp<"matrix_scan_forward", (ins WideFloatValues:$initial)> {
  let summary = "The results of a matrix scan, and the checkpoints that its backward starts from";
  let results = (outs FloatValues:$y, WideFloatValues:$last, WideFloatValues:$checkpoints);
}

def MatrixScanBackwardOp : MatrixKernelOp<"matrix_scan_backward",
    (ins WideFloatValues:$checkpoints, FloatValues:$dy, WideFloatValues:$dlast)> {
  let summary = "The gradient of each operand of `ssm.matrix_scan_forward`";
  let results = (outs Variadic<FloatValues>:$gradients);
}

#endif
