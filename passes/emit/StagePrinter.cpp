#include "passes/emit/Bindings.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>
#include <map>

namespace mlir::ssm {
namespace {

using llvm::formatv;

/// reduce_rows compiles a light stage of this few values for four rows at once.
constexpr size_t mostTinyValues = 4;

/// The type in which generated code computes with an element.
StringRef arithmeticName(Type element) { return isHalf(element) ? "float" : cppName(element); }

std::string literal(Type element, double number) {
  StringRef type = arithmeticName(element);
  if (!isInexact(element)) {
    if (std::abs(number) >= 0x1p63)
      return number < 0 ? "INT64_MIN" : "INT64_MAX";
    return formatv("{0}({1})", type, int64_t(number));
  }
  bool single = !element.isF64();
  number = single ? float(number) : number;
  if (std::isnan(number))
    return formatv("{0}(__builtin_nanf(\"\"))", type);
  if (std::isinf(number))
    return formatv("{0}({1}__builtin_huge_valf())", type, number < 0 ? "-" : "");
  std::array<char, 32> digits{};
  if (single)
    std::to_chars(digits.begin(), digits.end(), float(number));
  else
    std::to_chars(digits.begin(), digits.end(), number);
  StringRef text = digits.data();
  return formatv("{0}{1}{2}", text, text.find_first_of(".e") == StringRef::npos ? ".0" : "",
                 single ? "F" : "");
}

/// Whether the result, which is computed in float, may lie between two values of its half type.
bool needsRounding(Pointwise op) {
  if (isa<ConvertOp>(op) && elementOf(op->getOperand(0)).isInteger(1))
    return false;
  return isHalf(elementOf(op->getResult(0))) &&
         !isa<SelectOp, NegOp, AbsOp, MaximumOp, MinimumOp>(op);
}

class StagePrinter {
public:
  StagePrinter(StageOp stage, Bindings &bindings) : stage(stage), bindings(bindings) {}

  std::string print(raw_ostream &out) {
    Block &body = *stage.getBody();
    nameIndices();
    for (BlockArgument taken : body.getArguments())
      if (!taken.use_empty())
        define(taken, !stage.getUniform(),
               formatv("in({0}, {1})", taken.getArgNumber(), stage.getUniform() ? "0" : "v"));
    for (Operation &op : body)
      TypeSwitch<Operation *>(&op)
          .Case<LoadOp, LookupOp, StoreOp, PositionOp, ConstantOp, YieldOp, Pointwise>(
              [&](auto known) { printOp(known); });

    out << "struct " << stage.getRole() << " {\n"
        << formatv(
               "  [[maybe_unused]] static constexpr int inner = {0}, inputs = {1}, outputs = {2}, "
               "width = {3};\n",
               stage.getInner(), body.getNumArguments(), body.getTerminator()->getNumOperands(),
               runWidth());
    if (std::optional<Combine> combine = stage.getCombine())
      out << "  static constexpr ssmc::Combine combine = ssmc::Combine::"
          << stringifyCombine(*combine) << ";\n";
    if (stage.getCombine() && isLight())
      out << "  [[maybe_unused]] static constexpr bool light = true;\n";
    if (stage.getCombine() && isLight() && varying.size() <= mostTinyValues)
      out << "  [[maybe_unused]] static constexpr bool tiny = true;\n";
    if (!stage.getCombine() && body.getNumArguments() > 0 && isChained())
      out << "  [[maybe_unused]] static constexpr bool chained = true;\n";
    if (isCopy())
      out << "  [[maybe_unused]] static constexpr bool copies = true;\n";
    out << fields << "\n  template <class Run, class In, class Out>\n"
        << "  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) "
           "const {\n"
        << before << "    SSMC_EACH (v, run) {\n"
        << each << results << "    }\n"
        << after << "  }\n};\n\n";
    return formatv("{0}{{{1}}", stage.getRole(), llvm::join(initialisers, ", "));
  }

private:
  /// How many consecutive elements the template should handle at once, which is called a run. A
  /// long stage is bound by arithmetic, so a longer run would only spill registers.
  int64_t runWidth() const {
    constexpr size_t longStage = 80;
    if (varying.size() > longStage)
      return 1;
    return width ? width : 4;
  }

  /// reduce_rows compiles a light stage a second time, for runs of one vector. That needs all its
  /// values to be float32, and would take too long to compile for a long stage. A choice before the
  /// run would become a branch inside it, and the compiler would then not vectorise it.
  bool isLight() {
    constexpr size_t mostValues = 40;
    bool choosesBefore = llvm::any_of(*stage.getBody(), [&](Operation &op) {
      return isa<SelectOp, MaximumOp, MinimumOp>(op) && !varying.contains(op.getResult(0));
    });
    return !choosesBefore && varying.size() <= mostValues &&
           llvm::all_of(varying, [](Value value) { return elementOf(value).isF32(); });
  }

  /// Some templates compile a chained stage a second time, for several vectors at once. That pays
  /// if it is short, works in float32 and has one of the inline functions, which are long chains.
  bool isChained() const {
    constexpr size_t mostValues = 64;
    return varying.size() <= mostValues &&
           llvm::none_of(varying, [](Value value) { return bytesOf(elementOf(value)) > 4; }) &&
           llvm::any_of(varying, [](Value value) {
             return isa_and_present<ErfOp, ExpOp, Log1pOp, LogOp, SigmoidOp, TanhOp>(
                 value.getDefiningOp());
           });
  }

  /// Whether it only gives a contiguous operand that has one stride along each coordinate. A
  /// template may then read that in place.
  bool isCopy() {
    Block &body = *stage.getBody();
    auto load = dyn_cast<LoadOp>(body.front());
    ArrayRef<int64_t> coordinates = stage.getCoordinates();
    return load && load->getNextNode() == body.getTerminator() && load->hasOneUse() &&
           body.getTerminator()->getNumOperands() == 1 && positionOf(load).step == "1" &&
           std::ranges::adjacent_find(coordinates) == coordinates.end();
  }

  std::string fresh(StringRef stem) { return (stem + Twine(counts[stem]++)).str(); }

  std::string field(const Twine &type, StringRef stem, std::string initialiser) {
    std::string name = fresh(stem);
    fields += ("  " + type + name + ";\n").str();
    initialisers.push_back(std::move(initialiser));
    return name;
  }
  std::string integerField(StringRef stem, Extent number) {
    return field("Index ", stem, bindings.integer(number));
  }

  /// Splits each coordinate that has several axes into its digits.
  void nameIndices() {
    ArrayRef<int64_t> coordinates = stage.getCoordinates();
    indices.resize(coordinates.size());
    std::array<std::string, 3> rest{"c0", "c1", "c2"};
    for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(coordinates.size()))) {
      std::string &left = rest[coordinates[axis]];
      if (!llvm::is_contained(coordinates.take_front(axis), coordinates[axis])) {
        indices[axis] = left;
        continue;
      }
      std::string size = integerField("size", stage.getSizes()[axis]), above = fresh("i");
      indices[axis] = fresh("i");
      before += formatv("    const Index {0} = {1} / {2}, {3} = {1} - {0} * {2};\n", above, left,
                        size, indices[axis]);
      left = above;
    }
  }

  struct Position {
    std::string start; ///< The position of the run's first element.
    std::string step;  ///< The stride along the run, or empty if that is zero.
  };

  /// Strides of 0 and 1 are written into the code, as are -1 and +-2 along the run. Any other is a
  /// run-time argument, so that one kernel serves many shapes.
  const Position &positionOf(Access access) {
    auto [known, fresh] = positions.try_emplace(Strides(access.getStrides()));
    Position &position = known->second;
    if (!fresh)
      return position;
    SmallVector<std::string> terms;
    for (auto [axis, stride] : llvm::enumerate(access.getStrides())) {
      if (stride == 0)
        continue;
      bool inner = stage.getCoordinates()[axis] == int64_t(stage.getInner());
      bool fixed = stride == 1 || (inner && std::abs(numberOrMost(stride)) <= 2);
      std::string factor = fixed ? std::to_string(stride.hint()) : integerField("stride", stride);
      terms.push_back(stride == 1 ? indices[axis] : indices[axis] + " * " + factor);
      if (inner)
        position.step = factor;
    }
    position.start = terms.empty() ? "0" : this->fresh("at");
    if (!terms.empty())
      before += formatv("    const Index {0} = {1};\n", position.start, llvm::join(terms, " + "));
    return position;
  }

  /// The arguments of `read` or `write`.
  std::string runArguments(Access access, Value buffer, bool written) {
    const Position &position = positionOf(access);
    bool contiguous = position.step.empty() || position.step == "1";
    if (contiguous)
      width = std::max(width, std::min<int64_t>(8, 16 / bytesOf(elementOf(buffer))));
    std::string pointer = position.step == "2" ? partOfPair(access, buffer, written)
                                               : pointerField(access, buffer, written);
    return formatv("run, {0} + {1}{2}", pointer, position.start,
                   contiguous ? "" : ", " + position.step);
  }

  /// Real and imaginary parts share a pointer, so that the compiler can move them in whole vectors.
  std::string partOfPair(Access access, Value buffer, bool written) {
    Extent offset = access.getOffset();
    std::string &pair = pairs[{buffer, offset / 2, unsigned(written)}];
    if (pair.empty())
      pair = field(pointerType(buffer, written), written ? "to" : "from",
                   bindings.pointer(buffer, offset / 2 * 2, written));
    return offset % 2 == 1 ? pair + " + 1" : pair;
  }

  std::string pointerField(Access access, Value buffer, bool written) {
    return field(pointerType(buffer, written), written ? "to" : "from",
                 bindings.pointer(buffer, access.getOffset(), written));
  }

  /// What does not change along the run is computed before it.
  void define(Value value, bool varies, const std::string &expression) {
    std::string name = names[value] = fresh("t");
    (varies ? each : before) += formatv("{0}const {1} {2} = {3};\n", varies ? "      " : "    ",
                                        arithmeticName(elementOf(value)), name, expression);
    if (varies)
      varying.insert(value);
  }

  void printOp(LoadOp op) {
    if (const Position &position = positionOf(op); position.step.empty()) {
      define(op, false,
             formatv("ssmc::widen({0}[{1}])", pointerField(op, op.getBuffer(), false),
                     position.start));
      return;
    }
    std::string reader = fresh("x"), arguments = runArguments(op, op.getBuffer(), false);
    before += formatv("    const auto {0} = ssmc::read({1});\n", reader, arguments);
    define(op, true, reader + "[v]");
  }

  /// If the index is constant along the run, as for an embedding, this becomes a vector read.
  void printOp(LookupOp op) {
    const Position &position = positionOf(op);
    std::string last = integerField("last", op.getCount() - 1);
    std::string start = formatv("{0} + {1} + ssmc::minimum(ssmc::maximum({2}, Index(0)), {3})",
                                pointerField(op, op.getBuffer(), false), position.start,
                                names[op.getIndex()], last);
    if (op.getStep() != 1)
      start += " * " + integerField("step", op.getStep());
    bool jumps = varying.contains(op.getIndex());
    if (jumps || position.step.empty()) {
      define(op, jumps,
             formatv("ssmc::widen(({0})[{1}])", start,
                     position.step.empty() ? "0" : "v * " + position.step));
      return;
    }
    std::string reader = fresh("x");
    before += formatv("    const auto {0} = ssmc::read(run, {1}{2});\n", reader, start,
                      position.step == "1" ? "" : ", " + position.step);
    define(op, true, reader + "[v]");
  }

  /// Stores follow all loads of their element, so that a result may reuse an operand's memory.
  void printOp(StoreOp op) {
    std::string writer = fresh("y"), arguments = runArguments(op, op.getBuffer(), true);
    before += formatv("    auto {0} = ssmc::write({1});\n", writer, arguments);
    results += formatv("      {0}.set(v, {1});\n", writer, names[op.getValue()]);
    after += formatv("    {0}.finish();\n", writer);
  }

  void printOp(PositionOp op) {
    const Position &position = positionOf(op);
    std::string sum = integerField("first", op.getOffset()) + " + " + position.start;
    if (!position.step.empty())
      sum += position.step == "1" ? " + v" : " + Index(v) * " + position.step;
    define(op, !position.step.empty(), sum);
  }

  void printOp(ConstantOp op) {
    Type element = elementOf(op);
    StringRef type = arithmeticName(element);
    if (op.getRuntime())
      names[op] = field(type + " ", "k", formatv("{0}({1})", type, bindings.real(op.getValue())));
    else if (double number = op.number().real(); std::signbit(number))
      names[op] = "(" + literal(element, number) + ")";
    else
      names[op] = literal(element, number);
  }

  void printOp(YieldOp op) {
    for (auto [place, value] : llvm::enumerate(op.getValues()))
      results += formatv("      out({0}, v, {1});\n", place, names[value]);
  }

  void printOp(Pointwise op) {
    std::array<std::string, 3> x;
    for (auto [name, operand] : llvm::zip(x, op->getOperands()))
      name = names[operand];
    Value result = op->getResult(0);
    Type element = elementOf(result);
    // Integers wrap, which C++ promises only of unsigned ones.
    bool wraps =
        isa<AddOp, SubOp, MulOp, NegOp>(op) && (element.isInteger(32) || element.isInteger(64));
    if (wraps)
      x[0] = formatv("u{0}({1})", cppName(element), x[0]);
    std::string code = formatv(/*Validate=*/false, op.code().str().c_str(), x[0], x[1], x[2],
                               arithmeticName(element));
    if (isa<SelectOp>(op) && isInexact(element) && !varying.contains(op->getOperand(0)) &&
        (varying.contains(op->getOperand(1)) || varying.contains(op->getOperand(2))))
      code = formatv("ssmc::blend<{0}>({1}, {2}, {3})", arithmeticName(element), x[0], x[1], x[2]);
    // A value must be the same whether its user computes it or loads it.
    if (needsRounding(op))
      code = formatv("ssmc::widen(ssmc::narrow<{0}>({1}))", cppName(element), code);
    define(result, llvm::any_of(op->getOperands(), [&](Value v) { return varying.contains(v); }),
           wraps ? formatv("{0}({1})", cppName(element), code).str() : code);
  }

  StageOp stage;
  Bindings &bindings;
  int64_t width = 0;
  llvm::StringMap<unsigned> counts;
  SmallVector<std::string> indices, initialisers;
  std::map<Strides, Position, StoredOrder> positions;
  DenseMap<std::tuple<Value, Extent, unsigned>, std::string> pairs;
  DenseMap<Value, std::string> names;
  DenseSet<Value> varying;
  std::string fields, before, each, results, after;
};

} // namespace

std::string printStage(StageOp stage, Bindings &bindings, raw_ostream &out) {
  return StagePrinter(stage, bindings).print(out);
}

} // namespace mlir::ssm
