// Ops that make, move or overwrite elements without arithmetic.

def ConstantOp : Ssm_ValueOp<"constant", [Stepwise,
    Requires<"a real type has no imaginary part", "!getImaginaryAttr() || isComplex(*this)">],
    differentiable = 0> {
  let summary = "One number, in every element";
  let description = [{
    A `runtime` constant follows from the shapes, as 1 / length does. Kernels take it as an
    argument, so that a new shape needs no new kernel. Only such a constant may be symbolic.
  }];
  let arguments = (ins RealAttr:$value, OptionalAttr<F64Attr>:$imaginary, UnitAttr:$runtime);
  let results = (outs AnyValues:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
  let extraClassDeclaration = "Scalar number();";
}

def IotaOp : Ssm_ValueOp<"iota", [Requires<"the result is a vector", "rankOf(*this) == 1">],
                         differentiable = 0> {
  let summary = "The vector 0, 1, 2, ...";
  let results = (outs StaticShapeTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

class ViewOp<string mnemonic, list<Trait> traits = [MapsTimeAxis]>
    : Ssm_ValueOp<mnemonic, [SameOperandsAndResultElementType, RealLinear, Implements<Reindexing>,
                             Implements<Aliasing, ["writeBack"]>] # traits> {
  let results = (outs AnyValues:$result);
  let hasVerifier = 1;
}

def ArrangeOp : ViewOp<"arrange"> {
  let summary = "Permute, squeeze, unsqueeze and broadcast";
  let description = [{
    Dimension `i` of the source becomes dimension `axes[i]` of the result, or is dropped if it has
    size one and `axes[i]` is -1. The result repeats along its other dimensions. One op serves all
    four because any chain of them is then one op too, which keeps patterns short.
  }];
  let arguments = (ins AnyValues:$source, DenseI64ArrayAttr:$axes);
  let assemblyFormat = "$source $axes attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    bool broadcasts() { return countOf(*this) != countOf(getSource()); }
    /// Whether it only adds and drops dimensions of size one.
    bool keepsOrder();
  }];
}

def SliceOp : ViewOp<"slice", [Stepwise]> {
  let summary = "Elements start, start + step, ... along one axis; the step may be negative";
  let arguments = (ins AnyValues:$source, Int64:$axis, DefaultValuedAttr<ExtentAttr, "0">:$start,
                       DefaultValuedAttr<I64Attr, "1">:$step);
  let extraClassDeclaration = [{
    Extent first() { return getStart(); }
    int64_t stride() { return getStep(); }
    Extent count() { return shapeOf(*this)[getAxis()]; }
  }];
}

def StridedOp : ViewOp<"strided"> {
  let summary = "Windows, diagonals and the like: several axes that step through one of the source";
  let description = [{
    Axis `axis` of the source is replaced by one axis for each stride, and is read at
    offset + sum_i strides[i] * index[i].
  }];
  let arguments = (ins AnyValues:$source, Int64:$axis, ExtentsAttr:$strides,
                       DefaultValuedAttr<ExtentAttr, "0">:$offset);
  let extraClassDeclaration = [{
    ArrayRef<Extent> sizes() { return shapeOf(*this).slice(getAxis(), getStrides().size()); }
    /// Checks that `windows` is what this op would make of `whole`, and reports an error at `op`.
    static LogicalResult verifyWindows(Operation *op, Value whole, Value windows, size_t axis,
                                       ArrayRef<Extent> strides, Extent offset);
  }];
}

def ReshapeOp : ViewOp<"reshape", [MapsTimeAxis, 
    Requires<"all of {source, result} have same element count", "countOf(getSource()) == countOf(*this)">]> {
  let hasVerifier = 0;
  let summary = "The same elements, in row-major order, in another shape";
  let arguments = (ins AnyValues:$source);
  let extraClassDeclaration = [{
    /// Source and result dimensions that hold the same elements. Sizes of one belong to no span.
    struct Span {
      Axes source, result;
    };
    SmallVector<Span> spans();
    /// Whether it joins some dimensions and splits none.
    bool merges();
    /// If it merges, the sizes that make up each dimension of the result.
    SmallVector<Shape> factors();
  }];
}

def ConcatOp : Ssm_ValueOp<"concat", [SameOperandsAndResultElementType, InfersType, RealLinear,
                                      Stepwise]> {
  let summary = "The operands, end to end along one axis";
  let arguments = (ins Variadic<AnyValues>:$pieces, Int64:$axis);
  let results = (outs AnyValues:$result);
  let extraClassDeclaration = "Extent startOf(unsigned piece);";
}

class PairingOp<string mnemonic, Type from, Type to, Trait stepwise>
    : Ssm_ValueOp<mnemonic, [InfersType, Aliasing, Implements<Splittable>, stepwise]> {
  let arguments = (ins from:$source);
  let results = (outs to:$result);
}
def AsRealOp : PairingOp<"as_real", ComplexValues, WideFloatValues, MapsTimeAxis> {
  let summary = "Real and imaginary parts along a new last axis";
}
def AsComplexOp : PairingOp<"as_complex", WideFloatValues, ComplexValues, Stepwise> {
  let summary = "The inverse of as_real";
}
