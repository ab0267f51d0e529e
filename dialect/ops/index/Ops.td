// Ops that move elements along one axis, to places that depend on values.

def Positions : Ssm_TensorOf<[I64], "i64">;

def GatherOp : Ssm_ValueOp<"gather", [InfersType, Implements<Splittable>, MapsTimeAxis]> {
  let summary = "result[.., i, ..] = source[.., index[.., i, ..], ..]";
  let description = [{
    An index out of range gives zero. The importer adds an `ssm.check` where PyTorch would raise.
  }];
  let arguments = (ins Positions:$index, AnyValues:$source, Int64:$axis);
  let results = (outs AnyValues:$result);
}

def ScatterOp : Ssm_ValueOp<"scatter", [Implements<Splittable>, Stepwise, Lowered<>]> {
  let summary = "result[.., j, ..] combines each source[.., i, ..] whose index[.., i, ..] is j";
  let description = [{
    `combine` is Sum, Max or Min. An element that no index names holds its identity, and an
    index out of range names none. With Sum it is the adjoint of `ssm.gather`.
  }];
  let arguments = (ins Positions:$index, Summable:$source, Int64:$axis,
                       DefaultValuedAttr<Combine, "Combine::Sum">:$combine);
  let results = (outs Summable:$result);
  let assemblyFormat = "($combine^)? operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def CumulativeOp
    : Ssm_ValueOp<"cumulative", [SameOperandsAndResultType, RealLinear, Stepwise, Lowered<>]> {
  let summary = "result[.., j, ..] combines each source[.., i, ..] with i <= j";
  let description = [{
    `combine` is Sum or, for real numbers, Max or Product. The running total of float32
    numbers is kept in float64.
  }];
  let arguments = (ins Summable:$source, Int64:$axis,
                       DefaultValuedAttr<Combine, "Combine::Sum">:$combine);
  let results = (outs Summable:$result);
  let assemblyFormat = "($combine^)? $source attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def ArgsortOp : Ssm_ValueOp<"argsort", [Stepwise, Lowered<>], differentiable = 0> {
  let summary = "The indices that sort each line along one axis. Stable; NaN is the largest.";
  let description = "A result that is shorter along the axis holds the first of them, as for topk.";
  let arguments = (ins Ordered:$source, Int64:$axis, UnitAttr:$descending);
  let results = (outs Positions:$result);
  let hasVerifier = 1;
}

def OverlapAddOp : Ssm_ValueOp<"overlap_add"> {
  let summary = "The adjoint of `ssm.strided`: adds each element into the place that it came from";
  let description = [{
    It stays an op until the last derivative is built, since its own is only a view.
  }];
  let arguments = (ins AnyValues:$source, Int64:$axis, ExtentsAttr:$strides,
                       DefaultValuedAttr<ExtentAttr, "0">:$offset);
  let results = (outs AnyValues:$result);
  let extraClassDeclaration = [{
    ArrayRef<Extent> sizes() { return shapeOf(getSource()).slice(getAxis(), getStrides().size()); }
    /// Replaces the op by gathers or a scatter.
    void expand();
  }];
  let hasVerifier = 1;
}

def ShortConvOp : Ssm_ValueOp<"short_conv"> {
  let summary = "y[t] = sum_k taps[k] source[t + offset + k * dilation] along one axis";
  let description = [{
    The source is zero outside its bounds. Along the other axes, the taps have its size or one. With
    `adjoint`, the source is a cotangent, and the products are those of `ssm.grad_mul`.

    It stays an op until the last derivative is built. The derivative of its expansion would store
    a padded product for each tap.
  }];
  let arguments = (ins FloatValues:$source, FloatValues:$taps, Int64:$axis, ExtentAttr:$offset,
                       ConfinedAttr<Int64, [IntPositive]>:$dilation, UnitAttr:$adjoint);
  let results = (outs WideFloatValues:$result);
  let extraClassDeclaration = [{
    /// Replaces the op by a sum of shifted products, which fuses with its neighbours.
    void expand();
  }];
  let hasVerifier = 1;
}

def ArgmaxOp : Ssm_ValueOp<"argmax", [InfersType, Lowered<["fusionRules"]>,
                                      Implements<FusesProducers>], differentiable = 0> {
  let summary = "The first place of the largest element along one axis, which is dropped";
  let description = [{
    With `smallest`, that of the smallest. A NaN wins either way. With `unique`, the result is -1
    where the winner is NaN or has an equal. It is lowered as part of a search, or is expanded.
  }];
  let arguments = (ins Ordered:$source, Int64:$axis, UnitAttr:$smallest, UnitAttr:$unique);
  let results = (outs Positions:$result);
  let extraClassDeclaration = [{
    /// Replaces the op by reductions.
    void expand();
  }];
}

def PutOp : Ssm_Op<"put", [AllTypesMatch<["base", "result"]>]> {
  let summary = "`base`, with slice positions[i] of an axis replaced by slice i of `values`";
  let description = [{
    The last write to a position wins. Functionalize expands the op, and notes which slices it
    wrote, so that a write to a large input can be returned as only those slices.
  }];
  let arguments = (ins AnyValues:$base, Positions:$positions, AnyValues:$values, Int64:$axis);
  let results = (outs AnyValues:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
