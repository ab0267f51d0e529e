// The interfaces and traits of Base.td, and the C++ that they refer to.
#pragma once

#include "dialect/core/Term.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::ssm {

/// Marks a function whose tensors stand for memory, which views share and `ssm.assign` overwrites.
/// The importer sets this attribute, and functionalize removes it.
constexpr StringLiteral aliasingAttribute = "ssm.aliasing";
inline bool tensorsMayAlias(Operation *op) {
  auto function = op->getParentOfType<func::FuncOp>();
  return function && function->getDiscardableAttr(aliasingAttribute);
}

/// While tensors may alias, an op reads its operands and allocates its results. Afterwards it has
/// no effect.
template <class Op>
struct ValueEffects : OpTrait::TraitBase<Op, ValueEffects> {
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
    Operation *op = this->getOperation();
    if (!tensorsMayAlias(op))
      return;
    for (OpOperand &operand : op->getOpOperands())
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
    for (OpResult result : op->getResults())
      effects.emplace_back(MemoryEffects::Allocate::get(), result);
  }
};

template <class Op>
struct RealLinear : OpTrait::TraitBase<Op, RealLinear> {};

/// The type of an op's result, or else what is wrong with its operands and attributes.
struct Inferred {
  Inferred(ArrayRef<Extent> shape, Type element) : type(tensorType(shape, element)) {}
  Inferred(const Twine &problem) : problem(problem.str()) {}

  Type type;
  std::string problem;
};

template <class Op>
struct InfersType : OpTrait::TraitBase<Op, InfersType> {
  static LogicalResult inferReturnTypes(MLIRContext *, std::optional<Location> location,
                                        ValueRange operands, DictionaryAttr attributes,
                                        OpaqueProperties properties, RegionRange regions,
                                        SmallVectorImpl<Type> &types) {
    Inferred result = Op::infer({operands, attributes, properties, regions});
    if (!result.type)
      return emitOptionalError(location, "'", Op::getOperationName(), "' op ", result.problem);
    types.push_back(result.type);
    return success();
  }
};

} // namespace mlir::ssm

#include "SsmInterfaces.h.inc"
