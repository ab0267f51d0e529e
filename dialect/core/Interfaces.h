// The interfaces and traits of Base.td, and the C++ that they refer to.
#pragma once

#include "dialect/core/Term.h"

#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::ssm {

/// Marks a function whose tensors stand for memory, which views share and `ssm.assign` overwrites.
/// The importer sets this attribute, and functionalize removes it.
constexpr StringLiteral aliasingAttribute = "ssm.aliasing";
bool tensorsMayAlias(Operation *op);

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

/// While tensors may alias, an op reads its operands and allocates its results. Afterwards it has
/// no effect.
void getValueEffects(Operation *op, Effects &effects);

template <class Op>
struct ValueEffects : OpTrait::TraitBase<Op, ValueEffects> {
  void getEffects(Effects &effects) { getValueEffects(this->getOperation(), effects); }
};

template <class Op>
struct RealLinear : OpTrait::TraitBase<Op, RealLinear> {};

/// The type of an op's result, or else what is wrong with its operands and attributes.
struct Inferred {
  Inferred(ArrayRef<int64_t> shape, Type element) : type(RankedTensorType::get(shape, element)) {}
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
