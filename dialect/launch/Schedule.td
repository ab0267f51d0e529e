// The IR between the group, layout and lower-launches passes. A function keeps its ops on values,
// which say what is computed. It ends in a schedule, which says how. See Schedule.h.

def ScheduleOp : Ssm_Op<"schedule", [HasParent<"func::FuncOp">, NoTerminator, SingleBlock,
                                     NoRegionArguments]> {
  let summary = "The layouts of a function's stored values, and its fusion groups in launch order";
  let regions = (region SizedRegion<1>:$entries);
  let assemblyFormat = "$entries attr-dict";
  let hasVerifier = 1;
}

def LayoutOp : Ssm_Op<"layout", [HasParent<"ScheduleOp">,
    Requires<"each axis has one stride", "getStrides().size() == shapeOf(getValue()).size()">]> {
  let summary = "The strides, in elements, of a value that has its own buffer";
  let arguments = (ins RealValues:$value, ExtentsAttr:$strides);
  let assemblyFormat = "$value $strides attr-dict `:` type($value)";
}

def GroupOp : Ssm_Op<"group", [HasParent<"ScheduleOp">, NoTerminator, SingleBlock,
                               NoRegionArguments]> {
  let summary = "Values that are computed together. The struct Group describes the attributes.";
  let arguments = (ins ExtentsAttr:$space, OptionalAttr<DenseI64ArrayAttr>:$reduced,
                       OptionalAttr<DenseI64ArrayAttr>:$order, Optional<BoolValues>:$condition,
                       DefaultValuedAttr<I64Attr, "1">:$phases);
  let regions = (region SizedRegion<1>:$members);
  let assemblyFormat = [{
    $space (`reduced` $reduced^)? (`order` $order^)? (`if` $condition^ `:` type($condition))?
    attr-dict-with-keyword $members
  }];
  let hasVerifier = 1;
}

def MemberOp : Ssm_Op<"member", [HasParent<"GroupOp">]> {
  let summary = "One value of a group. The struct Member describes the attributes.";
  let arguments = (ins RealValues:$value, AffineMapAttr:$index,
                       OptionalAttr<AffineMapAttr>:$operandIndex,
                       DefaultValuedAttr<I64Attr, "0">:$phase, UnitAttr:$perRow, UnitAttr:$stored);
  let assemblyFormat = "$value `at` $index attr-dict `:` type($value)";
  let hasVerifier = 1;
}
