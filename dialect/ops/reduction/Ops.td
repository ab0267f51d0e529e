// Ops that combine elements along axes.

class ReduceOp<string mnemonic, Type type, string combine, list<Trait> traits = []>
    : Ssm_ValueOp<mnemonic, !listconcat([InfersType, Reduction, MapsTimeAxis], traits)> {
  let description = "The axes are in ascending order, and are dropped from the result.";
  let arguments = (ins type:$source, DenseI64ArrayAttr:$axes);
  let results = (outs type:$result);
  let assemblyFormat = "$source $axes attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = "Combine combine() { return Combine::" # combine # "; }";
  let extraClassDefinition = [{
    FailureOr<Axes> $cppClass::operandTimeAxes(int64_t time) {
      return Axes{without(allAxes(rankOf(getSource())), getAxes())[time]};
    }
  }];
}

def SumOp : ReduceOp<"sum", Summable, "Sum", [RealLinear]>;
def MaxOp : ReduceOp<"max", Ordered, "Max">;
def MinOp : ReduceOp<"min", Ordered, "Min">;
