// The form that fuse leaves: launches over flat buffers. docs/kernels.md describes templates and
// stages.

include "dialect/core/Base.td"

def Buffer : MemRefRankOf<[Ssm_Float, Ssm_Integer], [1]>;
def Element : TensorRankOf<[Ssm_Float, Ssm_Integer], [0]>;

def AllocOp : Ssm_Op<"alloc"> {
  let summary = "A buffer, which plan gives a byte offset in the scratch arena";
  let arguments = (ins OptionalAttr<I64Attr>:$at);
  let results = (outs Buffer:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def TapeOp : Ssm_Op<"tape"> {
  let summary = "A buffer that forward writes and backward reads; plan gives its byte offset";
  let arguments = (ins I64Attr:$slot, OptionalAttr<I64Attr>:$at);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$slot attr-dict `:` type($result)";
}

def KernelOp : Ssm_Op<"kernel", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "One call of a template; the body lists its arguments in order";
  let description = [{
    The arguments of `in_tiles` are its shape, its local buffers, each `at` so many bytes a step,
    and whole kernels. The `cut` of each of those is its ssmc::Cut. A `conditional` kernel's last
    argument is not the template's: it is the truth value without which the kernel is skipped.
  }];
  let arguments = (ins StrAttr:$algorithm, StrArrayAttr:$parameters,
                       OptionalAttr<DenseI64ArrayAttr>:$cut, UnitAttr:$conditional);
  let regions = (region SizedRegion<1>:$arguments);
  let assemblyFormat = "$algorithm $parameters $arguments attr-dict";
  let extraClassDeclaration = "ParamOp condition();";
  let hasRegionVerifier = 1;
}

def ParamOp : Ssm_Op<"param", [HasParent<"KernelOp">]> {
  let summary = "A plain argument: the aggregate `aggregate{buffer + offset, ints..., real}`";
  let arguments = (ins StrAttr:$aggregate, DenseI64ArrayAttr:$ints, Optional<Buffer>:$buffer,
                       DefaultValuedAttr<I64Attr, "0">:$offset, UnitAttr:$written,
                       OptionalAttr<F64Attr>:$real);
  let assemblyFormat = "$aggregate $ints (`of` $buffer^ `:` type($buffer))? attr-dict";
}

def StageOp : Ssm_Op<"stage", [HasParent<"KernelOp">, SingleBlock]> {
  let summary = "The work that was fused into a template, for one element";
  let description = [{
    Axis `i` has extent `sizes[i]` and belongs to coordinate `coordinates[i]`. The axes of one
    coordinate are its digits, the most significant first. The block takes the template's values
    and yields values to it; between, pointwise ops work on tensors of rank zero. The `inner`
    coordinate has at most one axis. If `uniform`, the template's values do not change along it.
  }];
  let arguments = (ins StrAttr:$role, DenseI64ArrayAttr:$sizes, DenseI64ArrayAttr:$coordinates,
                       DefaultValuedAttr<I64Attr, "2">:$inner, OptionalAttr<StrAttr>:$combine,
                       UnitAttr:$uniform);
  let regions = (region SizedRegion<1>:$work);
  let assemblyFormat = "$role `sizes` $sizes `coordinates` $coordinates $work attr-dict";
  let hasRegionVerifier = 1;
}

def YieldOp : Ssm_Op<"yield", [HasParent<"StageOp">, Terminator]> {
  let arguments = (ins Variadic<Element>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

class AccessOp<string mnemonic, dag values, list<Trait> traits = []>
    : Ssm_Op<mnemonic, !listconcat([HasParent<"StageOp">, Access], traits)> {
  let arguments = !con(values, (ins DenseI64ArrayAttr:$strides,
                                    DefaultValuedAttr<I64Attr, "0">:$offset));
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
                                       I64Attr:$step, I64Attr:$count), [ElementOfBuffer<"result">]> {
  let summary = "A load `index` steps further, with the index clamped to [0, count)";
  let results = (outs Element:$result);
  let assemblyFormat = "$index `,` $buffer $strides attr-dict `:` type($index) `,` type($buffer)";
}

def StoreOp : AccessOp<"store", (ins Element:$value, Buffer:$buffer), [ElementOfBuffer<"value">]> {
  let assemblyFormat = "$value `,` $buffer $strides attr-dict `:` type($buffer)";
}

def PositionOp : AccessOp<"position", (ins)> {
  let summary = "The position itself: what an iota becomes";
  let results = (outs TensorRankOf<[I64], [0]>:$result);
  let assemblyFormat = "$strides attr-dict `:` type($result)";
}
