// One recorded op, as its lowering sees it. Accessors check what they return, so that no graph,
// however wrong, makes a lowering index out of range.
#pragma once

#include "dialect/Ops.h"
#include "frontend/import/Json.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm::importer {

/// A valid graph that ssmc cannot compile.
struct Unsupported {
  Location location;
  std::string problem, advice;
};

/// What a check tests: a demand of the model, a value that was read on the host, or an index.
enum class CheckKind : uint8_t { Assertion, Guard, Bounds };

/// An entry of the graph's `values`.
struct Recorded {
  Type element;
  Shape shape;
  Strides strides;
  Extent offset;
  int64_t storage;

  static Recorded parse(const Json &json, MLIRContext *context);
};

/// What the nodes of one graph share.
struct Scope {
  /// A null value is a tensor with no elements.
  void define(const Json &name, Value value);
  Recorded recorded(StringRef name) const {
    return Recorded::parse(values[name], builder.getContext());
  }

  Json values;
  func::FuncOp function;
  OpBuilder &builder;
  std::function<void(const Json &)> importNode;
  llvm::StringMap<Value> defined;
  DenseMap<Value, StringRef> names{0}; ///< The first name of each value.
  llvm::StringSet<> watched;           ///< What some `ssmc.grad` differentiates by.
  Value seed;
  Value step; ///< Inside loops, a number that differs for each run of the innermost body.
  int64_t streams = 0, functions = 0;
};

class Node {
public:
  Node(Json json, Scope &scope, OpSite site);

  [[noreturn]] void refuse(const Twine &what, const Twine &advice) const;
  /// For facts that hold in any graph that PyTorch could have run.
  void require(bool holds, const Twine &what) const;

  Json arg(StringRef key) const { return json["args"][key]; }
  bool has(StringRef key) const { return json["args"].has(key); }
  double real(StringRef key) const { return arg(key).number().real(); }
  bool flag(StringRef key, bool absent = false) const { return json["args"].flagOr(key, absent); }
  /// A size or a count, which must lie in [lowest, 2^40].
  Extent bounded(Extent number, Extent lowest = 1) const;

  /// Whether this refers to a tensor with no elements, which has no term.
  bool isEmpty(const Json &reference) const;
  /// `held` gives the tensor itself, as views and writes need it. `tensor` detaches it under
  /// `no_grad`.
  Term held(const Json &reference) const;
  Term tensor(const Json &reference) const;
  Term tensor(StringRef key = "self") const { return tensor(arg(key)); }
  Term tensorOfRank(StringRef key, int64_t lowest, int64_t highest = INT64_MAX) const;
  Recorded recorded(StringRef key) const { return scope.recorded(arg(key)["tensor"].text()); }

  Recorded result(unsigned index = 0) const;
  /// What PyTorch computes this op's first result in: float32 for the half types.
  Type arithmetic() const;

  /// A tensor or a number, converted and broadcast; by default, ready to compute the result.
  Term operand(StringRef key, Type element, ArrayRef<Extent> shape) const;
  Term operand(StringRef key, Type element) const { return operand(key, element, result().shape); }
  Term operand(StringRef key = "self") const { return operand(key, arithmetic()); }
  /// The type to which PyTorch promotes two tensors or numbers.
  Type promoted(StringRef first, StringRef second) const;

  /// Negative axes count from the end.
  int64_t axis(int64_t axis, int64_t rank) const;
  int64_t axis(StringRef key, int64_t rank) const { return axis(arg(key).integer(), rank); }
  /// `x` with at least one axis, and the axis that `dim` names.
  std::pair<Term, int64_t> along(Term x) const {
    return {x.rank() ? x : x.reshape({1}), axis("dim", std::max<int64_t>(x.rank(), 1))};
  }
  /// The same, but without `dim` it gives all the elements in row-major order.
  std::pair<Term, int64_t> alongOrFlat(Term x) const {
    return has("dim") && x.rank() ? along(x) : std::pair(x.reshape(countOf(x)), int64_t(0));
  }
  /// One axis or a list of them, in the order given.
  Axes axes(StringRef key, int64_t rank) const;

  Term broadcast(Term x, ArrayRef<Extent> shape) const;
  Term reshape(Term x, ArrayRef<Extent> shape) const;

  /// Fresh draws, uniform on [0, 1), in the result's shape.
  Term random() const;
  /// Whether the branch that this node lies in is taken. Null outside any branch.
  Term when() const;
  /// Fails the call, with this message, unless every element holds.
  void check(Term holds, const Twine &message, CheckKind kind = CheckKind::Assertion) const;
  /// Writes to a tensor argument, where autograd sees it or not.
  void assign(StringRef key, Term value, bool tracked) const;

  Json json;
  Scope &scope;
  OpSite site;
  std::string name; ///< As in `Lowerings`.
  bool inPlace = false;
  bool noGrad;
};

/// One term for each result of an op. A null term is one that nothing may use.
struct Results : SmallVector<Term, 3> {
  using SmallVector::SmallVector;
  Results(Term only) : SmallVector{only} {}
};

struct Lowering {
  /// Results in new memory are converted to their recorded type and shape afterwards.
  Results (*build)(const Node &);
  /// The results share the memory of the op's first argument.
  bool view = false;
};

/// By name, without overload or trailing underscore. In-place and `out=` forms need no entry.
using Lowerings = llvm::StringMap<Lowering>;

/// A lowering's `build` that is one expression in the node `n`.
#define LOWERING(...) [](const Node &n) -> Results { return __VA_ARGS__; }

inline void addAten(Lowerings &table, ArrayRef<StringRef> names, Lowering lowering) {
  for (StringRef name : names)
    table[("aten." + name).str()] = lowering;
}

void addAttention(Lowerings &table);
void addCreation(Lowerings &table);
void addFourier(Lowerings &table);
void addIndexed(Lowerings &table);
void addMlstm(Lowerings &table);
void addOrdered(Lowerings &table);
void addPointwise(Lowerings &table);
void addProducts(Lowerings &table);
void addRecurrences(Lowerings &table);
void addReductions(Lowerings &table);
void addControl(Lowerings &table);
void addViews(Lowerings &table);
void addWindows(Lowerings &table);

} // namespace mlir::ssm::importer
