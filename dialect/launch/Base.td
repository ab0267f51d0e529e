// The classes from which each family defines its launch ops. A launch is printed like the C++ call
// that it becomes: template arguments, the problem's sizes, scalars, and then a body that lists the
// stages and buffers in order. docs/kernels.md describes each template.

include "dialect/launch/Interfaces.td"

def Buffer : MemRefRankOf<[Ssm_Float, Ssm_Integer], [1]>;
def FloatSums : TypeAttrOf<AnyTypeOf<[F32, F64]>>;
def AnySums : TypeAttrOf<AnyTypeOf<[F32, F64, I64]>>;

// An enum of common/problems.h.
class KernelEnum<string name, list<string> names>
    : I32EnumAttr<name, "a member of ssmc::" # name,
                  !foreach(i, !range(names), I32EnumAttrCase<names[i], i>)> {
  let cppNamespace = "::mlir::ssm";
}

class FieldsSyntax<string attribute, list<string> names> {
  string text = "custom<Fields>($" # attribute # [{, "\"}] # !interleave(names, " ") # [{\"")}];
}

// A struct of common/problems.h, with its fields in order. Builders and getters use its twin in
// Problems.h.
class Problem<string name, list<string> names>
    : Attr<And<[DenseI64ArrayAttr.predicate, DenseArrayCount<!size(names)>.predicate,
                DenseArrayNonNegative<DenseI64ArrayAttr>.predicate]>,
           "the fields of " # name # ", none negative"> {
  list<string> fields = names;
  let storageType = "::mlir::DenseI64ArrayAttr";
  let returnType = "::mlir::ssm::" # name;
  string kernelType = "ssmc::" # name;
  let convertFromStorage = "unpackFields<" # returnType # ", " # !size(names) # ">($_self)";
  let constBuilderCall = "packFields($_builder, $0)";
}

def NoProblem : Problem<"", []>;
def Extents : Problem<"Extents", ["c0", "c1", "c2"]>;
def Cut : Problem<"Cut", ["batch", "time", "per_step"]>;

// One argument in the body of a launch. See the struct Slot in Interfaces.h.
class Slot<string op, string name, string count = "One", int inputs = -1, int outputs = -1> {
  string text = "{\"ssm." # op # "\", \"" # name # "\", " # inputs # ", " # outputs # ", Slot::" #
                count # "}";
}
// A stage that only gives values to the template, and one that only takes values from it.
class Gives<string name, int values = 1> : Slot<"stage", name, "One", 0, values>;
class Takes<string name, int values = 1> : Slot<"stage", name, "One", values, 0>;
def Phases : Slot<"stage", "phases", "OneOrMore">;

// The syntax and the C++ expressions of attribute `i` of a list.
class LaunchAttribute<dag attributes, int i> {
  string name = !getdagname(attributes, i);
  Attr attr = !getdagarg<Attr>(attributes, i);
  string getter = "get" # !toupper(!substr(name, 0, 1)) # !substr(name, 1);
  string plain = !if(i, "`,` ", "") # "`" # name # "` `=` $" # name;
  string syntax = !if(attr.isOptional, "(" # plain # "^)?", plain);
  string append = !cond(
      attr.isOptional: "if (auto x = " # getter # "()) all.push_back(cppText(*x));",
      !isa<KernelEnum>(attr): "all.push_back(\"ssmc::" # !cast<KernelEnum>(attr).className #
                              "::\" + stringifyEnum(" # getter # "()).str());",
      true: "all.push_back(cppText(" # getter # "()));");
}

// A call of the template `kernel` of kernels/`folder`/. It is skipped if its `condition` holds
// false. Inside `ssm.launch.in_tiles`, it has a Cut, which says which of its coordinates
// count sequences and steps.
class LaunchOp<string folder, string kernel, dag parameters, Problem problem, list<Slot> slots,
               dag scalars = (ins), list<Trait> traits = []>
    : Ssm_Op<"launch." # kernel, [Launch, NoTerminator, SingleBlock, NoRegionArguments] # traits> {
  defvar sized = !not(!empty(problem.fields));
  defvar compileTime = !foreach(i, !range(!size(parameters)), LaunchAttribute<parameters, i>);
  defvar runTime = !foreach(i, !range(!size(scalars)), LaunchAttribute<scalars, i>);
  let arguments = !con((ins Optional<MemRefRankOf<[I1], [1]>>:$condition,
                            DefaultValuedAttr<ExtentAttr, "0">:$conditionOffset,
                            OptionalAttr<Cut>:$cut),
                       parameters, !if(sized, (ins problem:$shape), (ins)), scalars);
  let regions = (region SizedRegion<1>:$arguments);
  let assemblyFormat =
      !if(!empty(compileTime), "",
          "`<`" # !interleave(!foreach(x, compileTime, x.syntax), " ") # "`>` ") #
      !if(sized, FieldsSyntax<"shape", problem.fields>.text, "") # " " #
      !interleave(!foreach(x, runTime, x.syntax), " ") #
      " (`if` $condition^ `:` type($condition))? (`cut` $cut^)? $arguments attr-dict";
  let hasRegionVerifier = 1;
  // If set, the op defines `verifyProblem`, which runs once its body is known to fit the slots.
  bit checksProblem = 0;
  let extraClassDeclaration = !if(checksProblem, "LogicalResult verifyProblem();", "") # [{
    StringRef family() { return "}] # folder # [{"; }
    SmallVector<std::string> templateArguments();
    StringRef shapeType() { return "}] # !if(sized, problem.kernelType, "") # [{"; }
    ArrayRef<Extent> shapeFields() { return }] # !if(sized, "asExtents(getShapeAttr())", "{}") # [{; }
    SmallVector<Attribute> scalars();
    void simulate(SimulatedLaunch &run);
  }];
  let extraClassDefinition = [{
    SmallVector<std::string> $cppClass::templateArguments() {
      SmallVector<std::string> all;
      }] # !interleave(!foreach(x, compileTime, x.append), "\n") # [{
      return all;
    }
    SmallVector<Attribute> $cppClass::scalars() {
      return {}] # !interleave(!foreach(x, runTime, x.getter # "Attr()"), ", ") # [{};
    }
    LogicalResult $cppClass::verifyRegions() {
      if (failed(verifyLaunch(*this, {}] # !interleave(!foreach(x, slots, x.text), ", ") # [{})))
        return failure();
      return }] # !if(checksProblem, "verifyProblem()", "success()") # [{;
    }
  }];
}

def InLaunch
    : Requires<"it is an argument of a launch", "isa_and_present<Launch>($_op.getParentOp())">;

// The argument `cpp<T>{buffer + offset, strides...}`. Each stride has a getter with its name.
class BufferArgumentOp<string mnemonic, string cpp, list<string> names>
    : Ssm_Op<mnemonic, [BufferArgument, InLaunch]> {
  defvar strided = !not(!empty(names));
  let arguments = !con((ins Buffer:$buffer), !if(strided,
      (ins ConfinedAttr<ExtentsAttr, [DenseArrayCount<!size(names)>]>:$strides), (ins)),
      (ins DefaultValuedAttr<ExtentAttr, "0">:$offset, UnitAttr:$written));
  let assemblyFormat = "$buffer " # !if(strided, FieldsSyntax<"strides", names>.text, "") #
                       " attr-dict `:` type($buffer)";
  let extraClassDeclaration = [{
    StringRef cppTemplate() { return "}] # cpp # [{"; }
    ArrayRef<Extent> strides() { return }] # !if(strided, "getStrides()", "{}") # [{; }
  }] # !interleave(!foreach(i, !range(names),
      "Extent " # names[i] # "() { return getStrides()[" # i # "]; }"), "\n");
}
