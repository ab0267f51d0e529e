// What a function's arguments and results mean to its caller, kept in the attribute `ssm.port`.
#pragma once

#include "dialect/core/Types.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// The roles of ssmc::Argument, and values that forward saves for backward.
enum class Role {
  Input,
  Seed,
  Output,
  Update,
  Rebind,
  Patch,
  Positions,
  Status,
  OutputCotangent,
  UpdateCotangent,
  Gradient,
  Saved
};

/// Whether a function writes a port of this role for its caller.
inline bool isResult(Role role) {
  return (role >= Role::Output && role <= Role::Status) || role == Role::Gradient;
}

struct Port {
  Role role = Role::Input;
  std::string name;
  std::string kind;
  bool requiresGrad = false;
  /// The caller sees complex numbers where the function has a last axis of two.
  bool complex = false;
  /// Some gradient depends on this input's value, directly or through a saved value.
  bool feedsGradient = false;
  /// Eager does not save this input, so the caller may change it before backward.
  bool transient = false;
  /// Inputs with the same storage may overlap. Negative if the memory is the input's own.
  int64_t storage = -1;
  Extent offset = 0; ///< The position of the first element in the storage.
  /// Inputs of one family are views of one tensor to autograd. Negative for none.
  int64_t family = -1;
  Shape shape;
  Strides strides;

  /// A parameter stays a leaf of autograd's graph, whatever is written to it.
  bool isLeaf() const { return kind == "parameter" && requiresGrad; }

  /// How many elements lie from the first to the last in memory.
  Extent span() const;

  /// The port of a row-major tensor.
  static Port dense(Role role, std::string name, ArrayRef<Extent> shape, bool complex = false) {
    return {.role = role,
            .name = std::move(name),
            .complex = complex,
            .shape = Shape(shape),
            .strides = denseStrides(shape)};
  }
  /// A port with another role, for a dense tensor of this name and shape and this order of axes.
  Port as(Role other) const;

  DictionaryAttr attribute(MLIRContext *context) const;
};

/// Checks an attribute of an argument or a result of `type`, if it is `ssm.port`.
LogicalResult verifyPort(Operation *function, Type type, NamedAttribute attribute);

/// Without the attribute, a port is row-major and is named after its position.
Port argumentPort(func::FuncOp function, unsigned index);
Port argumentPort(BlockArgument argument);
Port resultPort(func::FuncOp function, unsigned index);

/// Changes many ports of a function. MLIR copies the whole signature for each change, so this makes
/// them all when it is destroyed. Until then the function reports its old ports.
class SignatureEdit {
public:
  explicit SignatureEdit(func::FuncOp function);
  SignatureEdit(const SignatureEdit &) = delete;
  ~SignatureEdit();

  Value addArgument(Type type, const Port &port);
  void addResult(Value value, const Port &port);
  void setArgumentPort(unsigned index, const Port &port);
  void setResultPort(unsigned index, const Port &port);

private:
  func::FuncOp function;
  SmallVector<DictionaryAttr> arguments, results;
  SmallVector<Value> added;
};

Value addArgument(func::FuncOp function, Type type, const Port &port);
void addResult(func::FuncOp function, Value value, const Port &port);

/// Erases the results from `begin` up to `end`.
void eraseResults(func::FuncOp function, unsigned begin, unsigned end);
void eraseArgumentsIf(func::FuncOp function, function_ref<bool(BlockArgument)> erases);

inline OperandRange returnedBy(func::FuncOp function) {
  return function.front().getTerminator()->getOperands();
}

/// A function with no arguments that returns nothing, at the builder's insertion point.
func::FuncOp createFunction(OpBuilder &builder, Location location, StringRef name);

/// Module attributes: the dtype of autocast, if the call ran under it; float32 products may use
/// TF32.
constexpr StringLiteral autocastAttribute = "ssm.autocast", tf32Attribute = "ssm.tf32";

/// A module attribute: the steps after which a stream would no longer be the model.
constexpr StringLiteral streamLimitAttribute = "ssm.stream_limit";

/// A module attribute: for each check in turn, a dictionary of its `message` and any flag,
/// `guard` or `bounds`. The status is the number of the first to fail, counting from one; or zero.
constexpr StringLiteral checksAttribute = "ssm.checks";

} // namespace mlir::ssm
