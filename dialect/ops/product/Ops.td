// Products of two tensors.

def ContractOp : Ssm_ValueOp<"contract", [Implements<Splittable>, MatrixProduct, MapsTimeAxis,
                                          Lowered<["fusionRules", "loopOrders"]>]> {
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
