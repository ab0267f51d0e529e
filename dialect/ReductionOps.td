// Ops that combine elements along axes. Rules: ReductionRules.cpp.

include "dialect/Base.td"

class ReduceOp<string mnemonic, Type type, string combine, list<Trait> traits = []>
    : Ssm_ValueOp<mnemonic, !listconcat([SameOperandsAndResultElementType, Reduction], traits)> {
  let description = "The axes are in ascending order, and are dropped from the result.";
  let arguments = (ins type:$source, DenseI64ArrayAttr:$axes);
  let results = (outs type:$result);
  let assemblyFormat = "$source $axes attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = "StringRef combine() { return \"" # combine # "\"; }";
  let hasVerifier = 1;
}

def SumOp : ReduceOp<"sum", Summable, "Sum", [RealLinear]>;
def MaxOp : ReduceOp<"max", Ordered, "Max">;
def MinOp : ReduceOp<"min", Ordered, "Min">;

def ContractOp : Ssm_ValueOp<"contract", [Implements<Splittable>]> {
  let summary = "A product in Einstein's notation";
  let description = [{
    Each dimension of an operand has a label. A label below the result's rank names that dimension
    of the result; any other appears in both operands and is summed. Half-precision operands give
    an f32 result. Labels, rather than fixed matrix axes, let a product absorb the transposes and
    reshapes around it.
  }];
  let arguments = (ins InexactValues:$lhs, DenseI64ArrayAttr:$lhsLabels,
                       InexactValues:$rhs, DenseI64ArrayAttr:$rhsLabels);
  let results = (outs InexactValues:$result);
  let assemblyFormat = [{
    $lhs $lhsLabels `,` $rhs $rhsLabels attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    ArrayRef<int64_t> labelsOf(unsigned operand) { return operand ? getRhsLabels() : getLhsLabels(); }
    /// The size of each label's dimensions; one for a label that is not used.
    Shape labelSizes();
  }];
  let hasVerifier = 1;
}
