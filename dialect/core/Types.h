// Shapes and element types.
#pragma once

#include "dialect/core/Extent.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"

#include <complex>
#include <vector>

namespace mlir::ssm {

/// The size of each dimension.
using Shape = SmallVector<Extent>;
/// The distance in elements between neighbours along each dimension.
using Strides = SmallVector<Extent>;
/// Numbers of dimensions, such as a permutation or the labels of a product.
using Axes = SmallVector<int64_t>;

/// One element in the interpreter. Integers are exact up to 2^53.
using Scalar = std::complex<double>;
using Elements = std::vector<Scalar>;
/// The row-major elements of each operand of an op.
using Operands = ArrayRef<const Scalar *>;

/// A symbolic size in a type is at least two, which becomes a condition if it is not known.
RankedTensorType tensorType(ArrayRef<Extent> shape, Type element);
inline MemRefType bufferType(Extent count, Type element) {
  return MemRefType::get({count.stored()}, element);
}

inline ArrayRef<Extent> shapeOf(Type type) { return asExtents(cast<ShapedType>(type).getShape()); }
inline ArrayRef<Extent> shapeOf(Value value) { return shapeOf(value.getType()); }
inline int64_t rankOf(Value value) { return int64_t(shapeOf(value).size()); }
inline bool hasAxis(Value value, int64_t axis) { return axis >= 0 && axis < rankOf(value); }
Extent countOf(ArrayRef<Extent> shape);
inline Extent countOf(Value value) { return countOf(shapeOf(value)); }
inline Type elementOf(Value value) { return getElementTypeOrSelf(value); }

inline bool isHalf(Type element) { return element.isF16() || element.isBF16(); }
inline bool isComplex(Value value) { return isa<ComplexType>(elementOf(value)); }
inline bool isInexact(Type element) { return isa<FloatType, ComplexType>(element); }

/// The type of a complex number's parts; any other type itself.
Type partType(Type element);
/// What sums of this type accumulate in: f32 for the half types and i64 for integers.
Type accumulatorType(Type element);
/// f64 for a float, complex128 for a complex number, and an integer type itself.
Type inDoubles(Type element);
int64_t bytesOf(Type element);
inline Extent bytesOf(Value value) { return countOf(value) * bytesOf(elementOf(value)); }

/// From and to PyTorch's names, such as "bfloat16". An unknown name gives a null type.
Type dtypeNamed(MLIRContext *context, StringRef name);
StringRef dtypeName(Type element);
/// The storage type in generated code, such as "ssmc::BFloat".
StringRef cppName(Type element);

/// The nearest number that `element` can hold. Integers truncate and wrap.
Scalar roundTo(Type element, Scalar number);

/// Complex numbers from, and back to, their real and imaginary parts in turn.
Elements joinPairs(const Scalar *parts, int64_t count);
Elements splitPairs(ArrayRef<Scalar> numbers);

/// 0, 1, ..., count - 1.
inline Axes allAxes(int64_t count) { return llvm::to_vector(llvm::seq<int64_t>(count)); }
/// The items whose positions are not in `axes`.
Axes without(ArrayRef<int64_t> items, ArrayRef<int64_t> axes);
Shape without(ArrayRef<Extent> items, ArrayRef<int64_t> axes);
/// The items at the positions `axes`. An axis of -1 gives -1, so this also composes lists of axes.
Axes picked(ArrayRef<int64_t> items, ArrayRef<int64_t> axes);
Shape picked(ArrayRef<Extent> items, ArrayRef<int64_t> axes);
/// The position of `item` among `items`, or -1.
int64_t positionOf(ArrayRef<int64_t> items, int64_t item);
Axes positionsOf(ArrayRef<int64_t> items, ArrayRef<int64_t> wanted);
/// The axes of `order` that are longer than one and, if `among` is given, are in it.
Axes nonUnitAxes(ArrayRef<Extent> sizes, ArrayRef<int64_t> order,
                 std::optional<ArrayRef<int64_t>> among = std::nullopt);
inline Axes nonUnitAxes(ArrayRef<Extent> sizes) {
  return nonUnitAxes(sizes, allAxes(sizes.size()));
}
/// `order`, with `axis` moved to its end.
Axes endingIn(ArrayRef<int64_t> order, int64_t axis);
/// `shape` with one size replaced.
Shape resized(ArrayRef<Extent> shape, int64_t axis, Extent size);
Axes resized(ArrayRef<int64_t> items, int64_t axis, int64_t item);
/// `shape` with `count` sizes, from `axis` on, replaced by others.
Shape replaced(ArrayRef<Extent> shape, int64_t axis, int64_t count, ArrayRef<Extent> sizes);
Axes replaced(ArrayRef<int64_t> items, int64_t axis, int64_t count, ArrayRef<int64_t> others);

/// Dense strides for dimensions laid out in `order`, the slowest first.
Strides denseStrides(ArrayRef<Extent> shape, ArrayRef<int64_t> order);
inline Strides denseStrides(ArrayRef<Extent> shape) {
  return denseStrides(shape, allAxes(shape.size()));
}
/// The axes from largest stride to smallest. Those of size one or stride zero keep their place.
Axes layoutOrder(ArrayRef<Extent> shape, ArrayRef<Extent> strides);

} // namespace mlir::ssm
