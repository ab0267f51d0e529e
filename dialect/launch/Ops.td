// The ops that replace values once fusion is done: flat buffers, launches, and the stages inside a
// launch. The launches here are those that any lowering may need. Verifiers: Rules.cpp.

include "dialect/launch/Base.td"
include "dialect/launch/Schedule.td"

def Element : TensorRankOf<[Ssm_Float, Ssm_Integer], [0]>;

def AllocOp : Ssm_Op<"alloc"> {
  let summary = "A buffer, which plan gives a byte offset in the scratch arena";
  let arguments = (ins OptionalAttr<ExtentAttr>:$at);
  let results = (outs Buffer:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def TapeOp : Ssm_Op<"tape"> {
  let summary = "A buffer that forward writes and backward reads; plan gives its byte offset";
  let arguments = (ins Int64:$slot, OptionalAttr<ExtentAttr>:$at);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$slot attr-dict `:` type($result)";
}

def MapLaunch : LaunchOp<"pointwise", "map", (ins), Extents, [Takes<"body", 0>]>;
def TransposeLaunch : LaunchOp<"shape", "transpose", (ins AnySums:$element), Extents,
                               [Gives<"load">, Takes<"store">]>;
def ReduceRowsLaunch : LaunchOp<"reduction", "reduce_rows", (ins AnySums:$element), Extents,
                                [Takes<"finish", -1>, Phases]>;
def ReduceColumnsLaunch : LaunchOp<"reduction", "reduce_columns", (ins AnySums:$element), Extents,
                                   [Takes<"finish", -1>, Phases]>;
def ReduceBothLaunch
    : LaunchOp<"reduction", "reduce_both", (ins AnySums:$element, BoolAttr:$rows), Extents,
               [Takes<"across_finish", -1>, Gives<"across", -1>, Takes<"finish", -1>, Phases]>;

def TileShape : Problem<"TileShape", ["batch", "length", "channels", "local_bytes"]>;
def InTilesLaunch : LaunchOp<"tiled", "in_tiles", (ins), TileShape, []> {
  let summary = "Runs the launches in its body on one tile of time after another";
  let description = [{
    An `ssm.alloc` in the body holds only one tile. Its `at` is a byte offset for each step of time.
  }];
}

def LoopLaunch
    : LaunchOp<"loop", "run_steps", (ins), NoProblem, [], (ins ExtentAttr:$steps), [RunsSteps]>;

def RowShares : Problem<"RowShares", ["rows", "row_bytes", "shared_bytes"]>;
def LoopByRowsLaunch
    : LaunchOp<"loop", "run_steps_by_rows", (ins), RowShares, [], (ins ExtentAttr:$steps), [RunsSteps]> {
  let summary = "A loop whose threads each take some rows through all steps";
  let description = "The cuts of its launches treat the rows as the steps of one sequence.";
}

def StepBufferOp : Ssm_Op<"step_buffer", [ParentOneOf<["LoopLaunch", "LoopByRowsLaunch"]>]> {
  let summary = "The part of `buffer` that starts at offset + stride * step";
  let arguments = (ins Buffer:$buffer, ExtentAttr:$offset, ExtentAttr:$stride);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$buffer attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    RunsSteps loop() { return cast<RunsSteps>((*this)->getParentOp()); }
  }];
  let hasVerifier = 1;
}

def PointerOp : BufferArgumentOp<"pointer", "", []>;

def StageOp : Ssm_Op<"stage", [InLaunch, SingleBlock]> {
  let summary = "The code that is fused into a kernel, written for one element";
  let description = [{
    The template calls a stage with three coordinates. Axis `i` of the stage has extent `sizes[i]`
    and belongs to coordinate `coordinates[i]`; the axes of one coordinate are its digits, the most
    significant first. The block's arguments come from the template, and what it yields goes back.
    The template vectorises along the `inner` coordinate, which has at most one axis. If `uniform`,
    the block's arguments do not change along it. A reduction or a scan applies `combine` to what
    the stage yields. `role` names the struct in the generated code.
  }];
  let arguments = (ins StrAttr:$role, ExtentsAttr:$sizes, DenseI64ArrayAttr:$coordinates,
                       DefaultValuedAttr<Int64, "2">:$inner, OptionalAttr<Combine>:$combine,
                       UnitAttr:$uniform);
  let regions = (region SizedRegion<1>:$work);
  let assemblyFormat = [{
    $role `sizes` $sizes `coordinates` $coordinates (`combine` $combine^)? $work attr-dict
  }];
  let hasRegionVerifier = 1;
}

def YieldOp : Ssm_Op<"yield", [HasParent<"StageOp">, Terminator]> {
  let arguments = (ins Variadic<Element>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

class AccessOp<string mnemonic, dag values, list<Trait> traits = []>
    : Ssm_Op<mnemonic, !listconcat([HasParent<"StageOp">, Access], traits)> {
  let arguments = !con(values, (ins ExtentsAttr:$strides,
                                    DefaultValuedAttr<ExtentAttr, "0">:$offset));
  let hasVerifier = 1;
}

class ElementOfBuffer<string element>
    : TypesMatchWith<"the value is one element of the buffer", "buffer", element,
                     "RankedTensorType::get({}, getElementTypeOrSelf($_self))">;

def LoadOp : AccessOp<"load", (ins Buffer:$buffer), [ElementOfBuffer<"result">]> {
  let results = (outs Element:$result);
  let assemblyFormat = "$buffer $strides attr-dict `:` type($buffer)";
}

def LookupOp : AccessOp<"lookup", (ins TensorRankOf<[I64], [0]>:$index, Buffer:$buffer,
                                       ExtentAttr:$step, ExtentAttr:$count), [ElementOfBuffer<"result">]> {
  let summary = "Loads from position + index * step, with the index clamped to [0, count)";
  let results = (outs Element:$result);
  let assemblyFormat = "$index `,` $buffer $strides attr-dict `:` type($index) `,` type($buffer)";
}

def StoreOp : AccessOp<"store", (ins Element:$value, Buffer:$buffer), [ElementOfBuffer<"value">]> {
  let assemblyFormat = "$value `,` $buffer $strides attr-dict `:` type($buffer)";
}

def PositionOp : AccessOp<"position", (ins)> {
  let summary = "Gives the position as an integer, and touches no memory. An iota lowers to it.";
  let results = (outs TensorRankOf<[I64], [0]>:$result);
  let assemblyFormat = "$strides attr-dict `:` type($result)";
}
