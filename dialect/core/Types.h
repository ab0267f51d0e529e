// Shapes and element types.
#pragma once

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"

#include <complex>
#include <vector>

namespace mlir::ssm {

/// The size of each dimension.
using Shape = SmallVector<int64_t>;
/// The distance in elements between neighbours along each dimension.
using Strides = SmallVector<int64_t>;
/// Numbers of dimensions, such as a permutation or the labels of a product.
using Axes = SmallVector<int64_t>;

/// One element in the interpreter. Integers are exact up to 2^53.
using Scalar = std::complex<double>;
using Elements = std::vector<Scalar>;
/// The row-major elements of each operand of an op.
using Operands = ArrayRef<const Scalar *>;

inline ArrayRef<int64_t> shapeOf(Value value) {
  return cast<ShapedType>(value.getType()).getShape();
}
inline int64_t rankOf(Value value) { return int64_t(shapeOf(value).size()); }
inline bool hasAxis(Value value, int64_t axis) { return axis >= 0 && axis < rankOf(value); }
inline int64_t countOf(ArrayRef<int64_t> shape) { return ShapedType::getNumElements(shape); }
inline int64_t countOf(Value value) { return countOf(shapeOf(value)); }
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
inline int64_t bytesOf(Value value) { return countOf(value) * bytesOf(elementOf(value)); }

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
SmallVector<int64_t> without(ArrayRef<int64_t> items, ArrayRef<int64_t> axes);
/// The items at the positions `axes`. An axis of -1 gives -1, so this also composes lists of axes.
SmallVector<int64_t> picked(ArrayRef<int64_t> items, ArrayRef<int64_t> axes);
/// The position of `item` among `items`, or -1.
int64_t positionOf(ArrayRef<int64_t> items, int64_t item);
Axes positionsOf(ArrayRef<int64_t> items, ArrayRef<int64_t> wanted);
/// The axes of `order` that are longer than one and, if `among` is given, are in it.
Axes nonUnitAxes(ArrayRef<int64_t> sizes, ArrayRef<int64_t> order,
                 std::optional<ArrayRef<int64_t>> among = std::nullopt);
inline Axes nonUnitAxes(ArrayRef<int64_t> sizes) {
  return nonUnitAxes(sizes, allAxes(sizes.size()));
}
/// `order`, with `axis` moved to its end.
Axes endingIn(ArrayRef<int64_t> order, int64_t axis);
/// `shape` with one size replaced.
Shape resized(ArrayRef<int64_t> shape, int64_t axis, int64_t size);
/// `shape` with `count` sizes, from `axis` on, replaced by others.
Shape replaced(ArrayRef<int64_t> shape, int64_t axis, int64_t count, ArrayRef<int64_t> sizes);

/// Dense strides for dimensions laid out in `order`, the slowest first.
Strides denseStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> order);
inline Strides denseStrides(ArrayRef<int64_t> shape) {
  return denseStrides(shape, allAxes(shape.size()));
}
/// The axes from largest stride to smallest. Those of size one or stride zero keep their place.
Axes layoutOrder(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides);

} // namespace mlir::ssm
