// What a function's arguments and results mean to its caller, kept in the attribute `ssm.port`.
#pragma once

#include "dialect/Types.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

/// The roles of ssmc::Argument, and values that forward saves for backward.
enum class Role {
  Input,
  Seed,
  Output,
  Update,
  Rebind,
  OutputCotangent,
  UpdateCotangent,
  Gradient,
  Saved
};

struct Port {
  Role role = Role::Input;
  std::string name;
  std::string kind;
  bool requiresGrad = false;
  /// The caller sees complex numbers where the function has a last axis of two.
  bool complex = false;
  /// Inputs with the same storage may overlap. Negative if the memory is the input's own.
  int64_t storage = -1;
  Shape shape, strides;

  /// The port of a dense tensor that goes with this one, laid out in the same order.
  Port as(Role other) const;

  DictionaryAttr attribute(MLIRContext *context) const;
};

/// Without the attribute, a port is row-major and is named after its position.
Port argumentPort(func::FuncOp function, unsigned index);
Port resultPort(func::FuncOp function, unsigned index);

void setArgumentPort(func::FuncOp function, unsigned index, const Port &port);

Value addArgument(func::FuncOp function, Type type, const Port &port);
void addResult(func::FuncOp function, Value value, const Port &port);

/// A function with no arguments that returns nothing, at the builder's insertion point.
func::FuncOp createFunction(OpBuilder &builder, Location location, StringRef name);

/// Module attributes: the call ran under autocast; float32 products may use TF32.
constexpr StringLiteral autocastAttribute = "ssm.autocast", tf32Attribute = "ssm.tf32";

} // namespace mlir::ssm
