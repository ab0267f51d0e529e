// Pointwise ops. One record gives an op's float64 meaning, its derivative and its generated code.
// Operands are `a`, `b` and `c`; in a derivative, `y` is the result and `g` its cotangent.
// Nothing broadcasts or converts implicitly. Complex arithmetic is in Complex.cpp.

class PointwiseOp<string mnemonic, string meaning, string text, list<string> slopes,
                  list<Trait> traits = []>
    : Ssm_ValueOp<mnemonic,
                  !listconcat([SameOperandsAndResultShape, Implements<Pointwise>, Stepwise], traits)> {
  int weight = 1;
  bit takesComplex = 0;
  string codeExpression = "\"" # text # "\"";
  let summary = meaning;
  let extraClassDefinition = [{
    StringRef $cppClass::code() { return }] # codeExpression # [{; }
    unsigned $cppClass::cost() { return }] # weight # [{; }
    Elements $cppClass::evaluate(Operands operands) {
      return mapElements<}] # takesComplex # [{>(
          *this, operands, [&](auto a, auto b, auto c) { return }] # meaning # [{; });
    }
    Value $cppClass::pullBack(unsigned operand, Term g) {
      [[maybe_unused]] auto [a, b, c, y] = termsOf(*this, g);
    }] # !interleave(!foreach(slope, slopes, "if (operand-- == 0) return " # slope # ";"), "\n") # [{
      return {};
    }
  }];
}

class UniformOp<string mnemonic, Type type, string meaning, string text, list<string> slopes,
                list<Trait> traits>
    : PointwiseOp<mnemonic, meaning, text, slopes,
                  !listconcat([SameOperandsAndResultType], traits)> {
  let takesComplex = !or(!eq(type, AnyValues), !eq(type, InexactValues));
  let results = (outs type:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

class UnaryOp<string mnemonic, Type type, string meaning, string text, list<string> slopes,
              list<Trait> traits = []> : UniformOp<mnemonic, type, meaning, text, slopes, traits> {
  let arguments = (ins type:$a);
}

class BinaryOp<string mnemonic, Type type, string meaning, string text, list<string> slopes,
               list<Trait> traits = []> : UniformOp<mnemonic, type, meaning, text, slopes, traits> {
  let arguments = (ins type:$a, type:$b);
}

defvar Splits = [Implements<Splittable>];

// The result has the shape of `a`. Its element type is an expression in the type of `a`, $_self.
class ResultHolds<string what, string element>
    : TypesMatchWith<"the result has the shape of `a` and holds " # what, "a", "result",
                     "::mlir::cast<ShapedType>($_self).clone(" # element # ")">;

//===-- Arithmetic ------------------------------------------------------------------------------===

// These are calls, since nvcc would fuse `*` and `+` in one kernel and not in another.
def AddOp : BinaryOp<"add", AnyValues, "a + b", "ssmc::add({0}, {1})", ["g", "g"], Splits>;
def SubOp : BinaryOp<"sub", AnyValues, "a - b", "ssmc::sub({0}, {1})", ["g", "-g"], Splits>;
def MulOp : BinaryOp<"mul", AnyValues, "a * b", "ssmc::mul({0}, {1})",
                     ["gradMul(g, b)", "gradMul(g, a)"], Splits>;
def NegOp : UnaryOp<"neg", AnyValues, "-a", "-{0}", ["-g"], [RealLinear, Aliasing]>;
def DivOp : BinaryOp<"div", InexactValues, "a / b", "{0} / {1}",
                     ["gradMul(g, 1 / b)", "gradMul(g, -y / b)"], Splits> {
  let weight = 4;
}

// The product of a cotangent `a` and a factor `b`. It is zero where `a` is, even if `b` is infinite
// or NaN, so a branch that was not taken makes no NaN. It is an op rather than a `select` because
// its derivatives must be those of multiplication, also where `a` is zero.
def GradMulOp : BinaryOp<"grad_mul", InexactValues, "a == 0.0 ? a : a * b",
                       "{0} == 0 ? {0} : ssmc::mul({0}, {1})",
                       ["gradMul(g, b)", "gradMul(g, a)"], Splits>;

def AbsOp : UnaryOp<"abs", RealValues, "std::abs(a)", "ssmc::abs({0})", ["gradMul(g, sign(a))"]>;

class ExtremeOp<string name, string beats>
    : BinaryOp<name, RealValues, "std::isnan(a) || a " # beats # " b ? a : b",
               "ssmc::" # name # "({0}, {1})",
               ["select(b " # beats # " a, 0, select(equal(a, b), g * 0.5, g))",
                "select(a " # beats # " b, 0, select(equal(a, b), g * 0.5, g))"]>;
def MaximumOp : ExtremeOp<"maximum", ">">;
def MinimumOp : ExtremeOp<"minimum", "<">;

// Division that rounds toward zero. The guards keep a zero divisor, or an overflow, from trapping.
def QuotientOp : BinaryOp<"quotient", IntegerValues, "b == 0 ? 0 : std::trunc(a / b)",
                          "{1} == 0 ? 0 : {1} + 1 == 0 ? {3}(0 - uint64_t({0})) : {0} / {1}", []> {
  let weight = 8;
}

class BitwiseOp<string name, string symbol>
    : BinaryOp<name, IntegerValues, "int64_t(a) " # symbol # " int64_t(b)",
               "{0} " # symbol # " {1}", []>;
def AndOp : BitwiseOp<"and", "&">;
def OrOp : BitwiseOp<"or", "|">;
def XorOp : BitwiseOp<"xor", "^">;

// The count `b` must lie below the type's width, and not be negative. A shift to the right keeps
// the sign.
def ShiftLeftOp : BinaryOp<"shift_left", IntegerValues,
                           "int64_t(uint64_t(int64_t(a)) << int64_t(b))",
                           "{3}(uint64_t({0}) << {1})", []>;
def ShiftRightOp : BitwiseOp<"shift_right", ">>">;

//===-- Functions -------------------------------------------------------------------------------===

class FunctionOp<string name, string slope, Type type = FloatValues,
                 string meaning = "std::" # name # "(a)">
    : UnaryOp<name, type, meaning, "ssmc::" # name # "({0})", ["gradMul(g, " # slope # ")"],
              !if(!eq(type, FloatValues), !listremove(Splits, Splits), Splits)> {
  let weight = 12;
}

def ExpOp : FunctionOp<"exp", "y", InexactValues>;
def Expm1Op : FunctionOp<"expm1", "exp(a)", InexactValues, "expm1Of(a)">;
def LogOp : FunctionOp<"log", "1 / a", InexactValues>;
def SqrtOp : FunctionOp<"sqrt", "0.5 / y", InexactValues>;
def SinOp : FunctionOp<"sin", "cos(a)", InexactValues>;
def CosOp : FunctionOp<"cos", "-sin(a)", InexactValues>;
def Log1pOp : FunctionOp<"log1p", "1 / (1 + a)">;
// These are exact at exact powers, which a product with a rounded constant is not.
def Exp2Op : FunctionOp<"exp2", "y * llvm::numbers::ln2">;
def Log2Op : FunctionOp<"log2", "llvm::numbers::log2e / a">;
def Log10Op : FunctionOp<"log10", "llvm::numbers::log10e / a">;
def RsqrtOp : FunctionOp<"rsqrt", "-0.5 * y * y * y", FloatValues, "1 / std::sqrt(a)">;
def SigmoidOp : FunctionOp<"sigmoid", "y * (1 - y)", FloatValues, "1 / (1 + std::exp(-a))">;
def TanOp : FunctionOp<"tan", "1 + y * y">;
def AsinOp : FunctionOp<"asin", "rsqrt(1 - a * a)">;
def AcosOp : FunctionOp<"acos", "-rsqrt(1 - a * a)">;
def AtanOp : FunctionOp<"atan", "1 / (1 + a * a)">;
def SinhOp : FunctionOp<"sinh", "cosh(a)">;
def CoshOp : FunctionOp<"cosh", "sinh(a)">;
def TanhOp : FunctionOp<"tanh", "1 - y * y">;
def AsinhOp : FunctionOp<"asinh", "rsqrt(a * a + 1)">;
def AcoshOp : FunctionOp<"acosh", "rsqrt(a * a - 1)">;
def AtanhOp : FunctionOp<"atanh", "1 / (1 - a * a)">;
def ErfOp : FunctionOp<"erf", "2 * llvm::numbers::inv_sqrtpi * exp(-(a * a))">;
def ErfcOp : FunctionOp<"erfc", "-2 * llvm::numbers::inv_sqrtpi * exp(-(a * a))">;

class BinaryFunctionOp<string name, list<string> slopes>
    : BinaryOp<name, FloatValues, "std::" # name # "(a, b)", "ssmc::" # name # "({0}, {1})", slopes> {
  let weight = 24;
}

// At the origin these two take the subgradient zero, as PyTorch's complex abs and angle do.
def HypotOp : BinaryFunctionOp<"hypot", ["gradMul(g, a / nonzero(y))", "gradMul(g, b / nonzero(y))"]>;
def Atan2Op : BinaryFunctionOp<"atan2", ["gradMul(g, b / nonzero(a * a + b * b))",
                                         "gradMul(g, -a / nonzero(a * a + b * b))"]>;
def FmodOp : BinaryFunctionOp<"fmod", ["g", "gradMul(g, -trunc(a / b))"]>;
def PowOp : BinaryFunctionOp<"pow", [
  "gradMul(g, b * pow(a, select(equal(b, 0) & equal(a, 0), 0, b - 1)))",
  "gradMul(g, y * log(select(equal(a, 0) & (b >= 0), 1, a)))"]>;

// The gradient is zeros rather than absent, as in PyTorch, where an optimizer can tell them apart.
class RoundingOp<string name, string function = name>
    : UnaryOp<name, FloatValues, "std::" # function # "(a)", "ssmc::" # name # "({0})",
              ["g.like(0)"]>;
def FloorOp : RoundingOp<"floor">;
def CeilOp : RoundingOp<"ceil">;
def TruncOp : RoundingOp<"trunc">;
def RoundOp : RoundingOp<"round", "nearbyint">;

//===-- Comparison and conversion ---------------------------------------------------------------===

class CompareOp<string name, string symbol, Type type = RealValues, list<Trait> traits = []>
    : PointwiseOp<name, "a " # symbol # " b", "{0} " # symbol # " {1}", [],
                  !listconcat([SameTypeOperands,
                               ResultHolds<"i1", "IntegerType::get($_self.getContext(), 1)">],
                              traits)> {
  let takesComplex = !eq(type, AnyValues);
  let arguments = (ins type:$a, type:$b);
  let results = (outs BoolValues:$result);
}
def EqualOp : CompareOp<"equal", "==", AnyValues, Splits>;
def LessOp : CompareOp<"less", "<">;
def LessEqualOp : CompareOp<"less_equal", "<=">;

def SelectOp : PointwiseOp<"select", "a != 0.0 ? b : c", "{0} ? {1} : {2}",
                           ["{}", "select(a, g, 0)", "select(a, 0, g)"],
                           [AllTypesMatch<["b", "c", "result"]>, Implements<Splittable>]> {
  let takesComplex = 1;
  let arguments = (ins BoolValues:$a, AnyValues:$b, AnyValues:$c);
  let results = (outs AnyValues:$result);
}

// The condition of a branch: true if the enclosing branch `a` is taken and `b` holds. If only
// selects on this condition use a launch's results, that launch is skipped while the condition is
// false.
def BranchOp : BinaryOp<"branch", BoolValues, "a != 0.0 && b != 0.0", "{0} && {1}", []>;

def ConvertOp : PointwiseOp<"convert", "a", "", ["g.to(a.element())"], [RealLinear,
    Requires<"both types are real, or both complex", "isComplex(getA()) == isComplex(*this)">]> {
  let takesComplex = 1;
  // GCC leaves a loop scalar if it turns a bool straight into a float.
  let codeExpression = [{ elementOf(getA()).isInteger(1) ? "{3}(int32_t({0}))" : "{3}({0})" }];
  let arguments = (ins AnyValues:$a);
  let results = (outs AnyValues:$result);
}

// Draw `c` of stream `b` under seed `a`, uniform on [0, 1).
def RandomOp : PointwiseOp<"random", "ssmc::uniform(a, b, c)", "ssmc::uniform({0}, {1}, {2})", [],
                           [ResultHolds<"f32", "Float32Type::get($_self.getContext())">]> {
  let weight = 12;
  let arguments = (ins Ssm_TensorOf<[I64], "i64">:$a, Ssm_TensorOf<[I64], "i64">:$b,
                       Ssm_TensorOf<[I64], "i64">:$c);
  let results = (outs Ssm_TensorOf<[F32], "f32">:$result);
}

//===-- Complex numbers -------------------------------------------------------------------------===

def ComplexOp : PointwiseOp<"complex", "Scalar(a, b)", "", ["real(g)", "imag(g)"],
                            [SameTypeOperands, Implements<Splittable>,
                             ResultHolds<"complex numbers with such parts",
                                         "ComplexType::get(getElementTypeOrSelf($_self))">]> {
  let arguments = (ins WideFloatValues:$a, WideFloatValues:$b);
  let results = (outs ComplexValues:$result);
}

class PartOp<string name, string slope>
    : PointwiseOp<name, "std::" # name # "(a)", "", [slope],
                  [ResultHolds<"its parts", "partType(getElementTypeOrSelf($_self))">,
                   Implements<Splittable>]> {
  let takesComplex = 1;
  let arguments = (ins ComplexValues:$a);
  let results = (outs WideFloatValues:$result);
}
def RealOp : PartOp<"real", "complex(g, g.like(0))">;
def ImagOp : PartOp<"imag", "complex(g.like(0), g)">;

// PyTorch conjugates lazily, so this is a view. So is `neg`, as the imaginary part of a conjugate.
def ConjOp : UnaryOp<"conj", InexactValues, "std::conj(a)", "{0}", ["conj(g)"],
                     [Implements<Splittable>, Aliasing]>;

//===-- Memory and gradient paths ---------------------------------------------------------------===

// The same values in memory of their own.
def CopyOp : UnaryOp<"copy", AnyValues, "a", "{0}", ["g"], [RealLinear]> {
  let weight = 0;
}

// An alias through which no gradient flows. `unversioned` marks the result of `.data`, whose writes
// eager PyTorch does not detect.
def DetachOp : UniformOp<"detach", AnyValues, "a", "{0}", [], [RealLinear]> {
  let arguments = (ins AnyValues:$a, UnitAttr:$unversioned);
}

// The result has the values of `a`, but its gradient flows to `b`. A tensor `b` is left in this
// state when `a` is written to it where autograd does not see.
def GraftOp : BinaryOp<"graft", AnyValues, "a", "{0}", ["{}", "g"], [RealLinear]>;
