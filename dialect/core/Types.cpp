#include "dialect/core/Types.h"

#include "mlir/IR/Builders.h"

namespace mlir::ssm {
namespace {

struct Dtype {
  Type type;
  StringRef name, cpp;
};

std::array<Dtype, 12> dtypes(MLIRContext *context) {
  Builder b(context);
  return {{{b.getF32Type(), "float32", "float"},
           {b.getF64Type(), "float64", "double"},
           {b.getF16Type(), "float16", "ssmc::Half"},
           {b.getBF16Type(), "bfloat16", "ssmc::BFloat"},
           {ComplexType::get(b.getF32Type()), "complex64", ""},
           {ComplexType::get(b.getF64Type()), "complex128", ""},
           {b.getI1Type(), "bool", "bool"},
           {b.getIntegerType(8, /*isSigned=*/false), "uint8", "uint8_t"},
           {b.getI8Type(), "int8", "int8_t"},
           {b.getI16Type(), "int16", "int16_t"},
           {b.getI32Type(), "int32", "int32_t"},
           {b.getI64Type(), "int64", "int64_t"}}};
}

Dtype describe(Type element) {
  auto all = dtypes(element.getContext());
  return *llvm::find_if(all, [&](const Dtype &dtype) { return dtype.type == element; });
}

double roundFloat(FloatType type, double number) {
  if (type.isF64())
    return number;
  if (type.isF32())
    return float(number);
  APFloat narrow(number);
  bool inexact = false;
  narrow.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &inexact);
  return narrow.convertToDouble();
}

template <class T>
SmallVector<T> itemsWithout(ArrayRef<T> items, ArrayRef<int64_t> axes) {
  SmallVector<T> kept;
  for (auto [axis, item] : llvm::enumerate(items))
    if (!llvm::is_contained(axes, int64_t(axis)))
      kept.push_back(item);
  return kept;
}

template <class T>
SmallVector<T> itemsAt(ArrayRef<T> items, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return axis < 0 ? T(axis) : items[axis]; });
}

template <class T>
SmallVector<T> spliced(ArrayRef<T> items, int64_t axis, int64_t count, ArrayRef<T> others) {
  SmallVector<T> result(items.take_front(axis));
  llvm::append_range(result, others);
  llvm::append_range(result, items.drop_front(axis + count));
  return result;
}

} // namespace

RankedTensorType tensorType(ArrayRef<Extent> shape, Type element) {
  for (Extent size : shape)
    if (size.isSymbolic() && size < 2 && size != 1 && size != 0)
      throw std::invalid_argument("a size is negative");
  return RankedTensorType::get(stored(shape), element);
}

Extent countOf(ArrayRef<Extent> shape) {
  Extent count = 1;
  for (Extent size : shape)
    count *= size;
  return count;
}

Type partType(Type element) {
  auto complex = dyn_cast<ComplexType>(element);
  return complex ? complex.getElementType() : element;
}

Type accumulatorType(Type element) {
  Builder b(element.getContext());
  if (isHalf(element))
    return b.getF32Type();
  return isInexact(element) ? element : b.getI64Type();
}

Type inDoubles(Type element) {
  Type wide = isInexact(element) ? Float64Type::get(element.getContext()) : element;
  return isa<ComplexType>(element) ? ComplexType::get(wide) : wide;
}

int64_t bytesOf(Type element) {
  int64_t part = llvm::divideCeil(partType(element).getIntOrFloatBitWidth(), 8);
  return isa<ComplexType>(element) ? 2 * part : part;
}

Type dtypeNamed(MLIRContext *context, StringRef name) {
  for (const Dtype &dtype : dtypes(context))
    if (dtype.name == name)
      return dtype.type;
  return {};
}

StringRef dtypeName(Type element) { return describe(element).name; }
StringRef cppName(Type element) { return describe(element).cpp; }

Scalar roundTo(Type element, Scalar number) {
  if (auto type = dyn_cast<FloatType>(partType(element)))
    return {roundFloat(type, number.real()), roundFloat(type, number.imag())};
  if (element.isInteger(1))
    return number != 0.0;
  double whole = std::trunc(number.real());
  if (element.isInteger(64))
    return whole;
  double period = std::ldexp(1, int(element.getIntOrFloatBitWidth()));
  double lowest = element.isUnsignedInteger() ? 0 : -period / 2;
  return whole - period * std::floor((whole - lowest) / period);
}

Elements joinPairs(const Scalar *parts, int64_t count) {
  Elements numbers(count);
  for (int64_t i = 0; i < count; ++i)
    numbers[i] = {parts[2 * i].real(), parts[2 * i + 1].real()};
  return numbers;
}

Elements splitPairs(ArrayRef<Scalar> numbers) {
  Elements parts;
  parts.reserve(2 * numbers.size());
  for (Scalar number : numbers)
    parts.insert(parts.end(), {number.real(), number.imag()});
  return parts;
}

Axes without(ArrayRef<int64_t> items, ArrayRef<int64_t> axes) { return itemsWithout(items, axes); }
Shape without(ArrayRef<Extent> items, ArrayRef<int64_t> axes) { return itemsWithout(items, axes); }

Axes picked(ArrayRef<int64_t> items, ArrayRef<int64_t> axes) { return itemsAt(items, axes); }
Shape picked(ArrayRef<Extent> items, ArrayRef<int64_t> axes) { return itemsAt(items, axes); }

int64_t positionOf(ArrayRef<int64_t> items, int64_t item) {
  const auto *found = llvm::find(items, item);
  return found == items.end() ? -1 : found - items.begin();
}

Axes positionsOf(ArrayRef<int64_t> items, ArrayRef<int64_t> wanted) {
  return llvm::map_to_vector(
      wanted, [&](int64_t item) { return item < 0 ? item : positionOf(items, item); });
}

Axes nonUnitAxes(ArrayRef<Extent> sizes, ArrayRef<int64_t> order,
                 std::optional<ArrayRef<int64_t>> among) {
  return llvm::filter_to_vector(order, [&](int64_t axis) {
    return sizes[axis] > 1 && (!among || llvm::is_contained(*among, axis));
  });
}

Axes endingIn(ArrayRef<int64_t> order, int64_t axis) {
  Axes moved(order);
  llvm::erase(moved, axis);
  moved.push_back(axis);
  return moved;
}

Shape resized(ArrayRef<Extent> shape, int64_t axis, Extent size) {
  return replaced(shape, axis, 1, size);
}

Axes resized(ArrayRef<int64_t> items, int64_t axis, int64_t item) {
  return replaced(items, axis, 1, item);
}

Shape replaced(ArrayRef<Extent> shape, int64_t axis, int64_t count, ArrayRef<Extent> sizes) {
  return spliced(shape, axis, count, sizes);
}

Axes replaced(ArrayRef<int64_t> items, int64_t axis, int64_t count, ArrayRef<int64_t> others) {
  return spliced(items, axis, count, others);
}

Strides denseStrides(ArrayRef<Extent> shape, ArrayRef<int64_t> order) {
  Strides strides(shape.size());
  Extent stride = 1;
  for (int64_t axis : llvm::reverse(order)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Axes layoutOrder(ArrayRef<Extent> shape, ArrayRef<Extent> strides) {
  Axes order = allAxes(shape.size());
  Axes places = llvm::filter_to_vector(
      order, [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; });
  Axes sorted = places;
  llvm::sort(sorted, [&](int64_t a, int64_t b) {
    return std::pair(std::abs(strides[b].hint()), a) < std::pair(std::abs(strides[a].hint()), b);
  });
  for (auto [place, axis] : llvm::zip_equal(places, sorted))
    order[place] = axis;
  return order;
}

} // namespace mlir::ssm
