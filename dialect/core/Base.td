// The dialect, its types and the interfaces through which passes reach each op's rules.

#ifndef SSM_BASE_TD
#define SSM_BASE_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Ssm_Dialect : Dialect {
  let name = "ssm";
  let cppNamespace = "::mlir::ssm";
  let summary = "Tensor programs of sequence models";
  let hasCanonicalizer = 1;
  // These check the attribute `ssm.port`.
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

def Ssm_Float : AnyTypeOf<[F16, BF16, F32, F64]>;
def Ssm_Complex : AnyTypeOf<[Complex<F32>, Complex<F64>]>;
def Ssm_Integer : AnyTypeOf<[I1, UI8, I8, I16, I32, I64]>;

class Ssm_TensorOf<list<Type> elements, string text> : StaticShapeTensorOf<elements> {
  let summary = "statically shaped tensor of " # text;
}
def AnyValues : Ssm_TensorOf<[Ssm_Float, Ssm_Complex, Ssm_Integer], "numbers">;
def RealValues : Ssm_TensorOf<[Ssm_Float, Ssm_Integer], "real numbers">;
def FloatValues : Ssm_TensorOf<[Ssm_Float], "floats">;
def WideFloatValues : Ssm_TensorOf<[F32, F64], "f32 or f64">;
def InexactValues : Ssm_TensorOf<[Ssm_Float, Ssm_Complex], "floats or complex numbers">;
def ComplexValues : Ssm_TensorOf<[Ssm_Complex], "complex numbers">;
def IntegerValues : Ssm_TensorOf<[Ssm_Integer], "integers">;
def BoolValues : Ssm_TensorOf<[I1], "i1">;
def Ordered : Ssm_TensorOf<[F32, F64, I64], "f32, f64 or i64">;
def Summable : Ssm_TensorOf<[F32, F64, I64, Ssm_Complex], "f32, f64, i64 or complex numbers">;

// As I64Attr, but signed in C++, like the axes that it is used with.
def Int64 : TypedSignlessIntegerAttrBase<I64, "int64_t", I64Attr.summary>;

// These hold the classes of Extent.h, which their getters and builders use.
class HoldingAttr<Attr held, string type, string build, string read>
    : Attr<held.predicate, held.summary> {
  let storageType = held.storageType;
  let valueType = held.valueType;
  let returnType = type;
  let constBuilderCall = build;
  let convertFromStorage = read;
}
def ExtentAttr : HoldingAttr<I64Attr, "::mlir::ssm::Extent",
    "$_builder.getI64IntegerAttr(::mlir::ssm::Extent($0).stored())",
    "::mlir::ssm::Extent($_self.getInt())">;
def ExtentsAttr : HoldingAttr<DenseI64ArrayAttr, "::llvm::ArrayRef<::mlir::ssm::Extent>",
    "$_builder.getDenseI64ArrayAttr(::mlir::ssm::stored($0))", "::mlir::ssm::asExtents($_self)">;
def RealAttr : HoldingAttr<F64Attr, "::mlir::ssm::Real",
    "$_builder.getF64FloatAttr(::mlir::ssm::Real($0).stored())",
    "::mlir::ssm::Real($_self.getValueAsDouble())">;

// The cases have the names of those of the kernels' ssmc::Combine.
def Combine : I32EnumAttr<"Combine", "the operation that combines two elements",
    [I32EnumAttrCase<"Sum", 0>, I32EnumAttrCase<"Product", 1>, I32EnumAttrCase<"Max", 2>,
     I32EnumAttrCase<"Min", 3>]> {
  let cppNamespace = "::mlir::ssm";
}

class Ssm_Interface<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::ssm";
}

def Computation : Ssm_Interface<"Computation"> {
  let description = "An op that makes one tensor from others.";
  let methods = [
    InterfaceMethod<"The float64 meaning, on row-major elements.",
      "::mlir::ssm::Elements", "evaluate",
      (ins "Operands":$operands)>,
    InterfaceMethod<[{
        An operand's share of the result's cotangent `g`, built from ops of this dialect, or null
        if it has none. Complex cotangents follow PyTorch's conjugate convention.
      }], "::mlir::Value", "pullBack", (ins "unsigned":$operand, "Term":$g), "", "return {};">,
  ];
}

def Evaluated : Ssm_Interface<"Evaluated"> {
  let description = [{
    An op that makes any number of tensors. If it has a kernel, its results are row-major, and it
    takes no epilogue.
  }];
  let methods = [
    InterfaceMethod<"The float64 meaning of each result, on row-major elements.",
      "::llvm::SmallVector<Elements>", "evaluate", (ins "Operands":$operands)>,
    InterfaceMethod<"The same, with the result of each op in its regions rounded to its type.",
      "::llvm::SmallVector<Elements>", "evaluateRounded", (ins "Operands":$operands), "",
      "return $_op.evaluate(operands);">,
  ];
}

def Composite : Ssm_Interface<"Composite"> {
  let description = [{
    An evaluated op whose derivatives are those of its form in plainer ops. It has no kernel, so
    its family must offer the choose pass an algorithm that replaces it.
  }];
  let methods = [
    InterfaceMethod<"", "::llvm::SmallVector<Term>", "decompose", (ins "OpSite":$site)>,
  ];
}

def Pointwise : Ssm_Interface<"Pointwise"> {
  let description = "Each element of the result depends on the same element of the operands.";
  let methods = [
    InterfaceMethod<[{
        The C++ expression for one real element: {0} to {2} are the operands, and {3} is the
        result's arithmetic type. The printer rounds a result of a half type.
      }], "::llvm::StringRef", "code">,
    InterfaceMethod<"The rough cost of one element, in additions.", "unsigned", "cost">,
  ];
  let extraClassDeclaration = [{
    /// Arithmetic up to the first cost takes no longer than the load of one operand. The second is
    /// the least that a function such as exp has.
    static constexpr unsigned freeCost = 4, costOfFunction = 12;
  }];
}

def Splittable : Ssm_Interface<"Splittable"> {
  let description = "An op that mixes real and imaginary parts, written in real arithmetic.";
  let methods = [
    InterfaceMethod<"", "::mlir::ssm::Parts", "split", (ins "::llvm::ArrayRef<Parts>":$x)>,
  ];
}

def Reindexing : Ssm_Interface<"Reindexing"> {
  let description = "Each element of the result is an element of the operand.";
  let methods = [
    InterfaceMethod<"From a result index to the operand's; null if that map is not linear.",
      "::mlir::AffineMap", "sourceIndex">,
  ];
}

def Aliasing : Ssm_Interface<"Aliasing"> {
  let description = "Until functionalize has run, the result shares its operand's memory.";
  let methods = [
    InterfaceMethod<[{
        What the operand holds once `updated` has been written through the result, given that it
        held `base`. Null for a view whose elements may share memory, or lie in no simple
        pattern: functionalize then writes by position. The default suits a one-to-one view.
      }], "::mlir::Value", "writeBack", (ins "Term":$base, "Term":$updated), "",
      "return $_op.pullBack(0, updated);">,
  ];
}

def Reduction : Ssm_Interface<"Reduction"> {
  let methods = [
    InterfaceMethod<"", "::llvm::ArrayRef<int64_t>", "getAxes">,
    InterfaceMethod<"", "::mlir::ssm::Combine", "combine">,
  ];
}

def MatrixProduct : Ssm_Interface<"MatrixProduct"> {
  let description = [{
    An op whose kernel reads its operands from memory. Forward stores those operands in any case,
    which makes them cheap to save for backward.
  }];
  let methods = [
    InterfaceMethod<"Whether only slices of the result are stored, so that it cannot be saved whole.",
      "bool", "isStoredInSlices", (ins), "", "return false;">,
  ];
}

def Stepwise : Ssm_Interface<"Stepwise"> {
  let description = "An op that the stream pass can rebuild for a block of time, with no state.";
  let methods = [
    InterfaceMethod<[{
        For each operand, the axis that runs along axis `time` of the result, or -1 if the operand
        is the same at every step. Fails if a step of the result depends on other steps, or on
        which step it is. The default suits an op whose operands have the result's axes, and which
        moves elements at most along its attribute `axis`.
      }], "::mlir::FailureOr<Axes>", "operandTimeAxes", (ins "int64_t":$time), "", [{
        if constexpr (requires(ConcreteOp op) { op.getAxis(); })
          if ($_op.getAxis() == time)
            return failure();
        return Axes($_op->getNumOperands(), time);
      }]>,
  ];
}

def Access : Ssm_Interface<"Access"> {
  let description = "Uses the position offset + sum_i strides[i] * index[i] over its stage's axes.";
  let methods = [
    InterfaceMethod<"", "::llvm::ArrayRef<Extent>", "getStrides">,
    InterfaceMethod<"", "void", "setStrides", (ins "::llvm::ArrayRef<Extent>":$strides)>,
    InterfaceMethod<"", "Extent", "getOffset">,
  ];
}

class Ssm_Trait<string name, code declaration = ""> : NativeOpTrait<name, [], declaration> {
  let cppNamespace = "::mlir::ssm";
}

// Marks an op that acts on real and imaginary parts separately, and on both alike.
def RealLinear : Ssm_Trait<"RealLinear">;

// The op is pure once tensors no longer alias. Interfaces.h has its effects until then.
def ValueEffects : TraitList<[MemoryEffectsOpInterface, Ssm_Trait<"ValueEffects">]>;

// The op defines `infer`, which gives builders the result's type and also verifies the op. Where
// that type is simply an operand's, a trait such as AllTypesMatch does both instead.
def InfersType : TraitList<[InferTypeOpInterface,
                            Ssm_Trait<"InfersType", "static Inferred infer(Adaptor op);">]>;

// A verifier that is one C++ expression in the op's getters.
class Requires<string what, string condition> : PredOpTrait<what, CPred<condition>>;

// The op defines the interface's methods, including the `overridden` ones that have a default.
class Implements<OpInterface interface, list<string> overridden = []>
    : DeclareOpInterfaceMethods<interface, overridden>;
def Decomposed : TraitList<[Implements<Evaluated>, Implements<Composite>]>;
defvar MapsTimeAxis = Implements<Stepwise, ["operandTimeAxes"]>;

class Ssm_Op<string mnemonic, list<Trait> traits = []> : Op<Ssm_Dialect, mnemonic, traits>;

// An op that is not `differentiable` defines no `pullBack`.
class Ssm_ValueOp<string mnemonic, list<Trait> traits = [], Trait effects = ValueEffects,
                  bit differentiable = 1>
    : Ssm_Op<mnemonic,
             [effects, Implements<Computation, !if(differentiable, ["pullBack"], [])>] # traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

#endif
