#include "runtime/core/Tensor.h"

#include "runtime/core/Failure.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace ssmc::runtime {
namespace {

using enum Dtype::Kind;

constexpr Dtype dtypes[] = {
    {"bool", "BOOL", "uint8_t", 1, Bool},     {"uint8", "U8", "uint8_t", 1, Unsigned},
    {"int8", "I8", "int8_t", 1, Signed},      {"int16", "I16", "int16_t", 2, Signed},
    {"int32", "I32", "int32_t", 4, Signed},   {"int64", "I64", "int64_t", 8, Signed},
    {"float16", "F16", "uint16_t", 2, Float}, {"bfloat16", "BF16", "uint16_t", 2, Float},
    {"float32", "F32", "float", 4, Float},    {"float64", "F64", "double", 8, Float},
};

/// Calls `visit(strided, dense, bytes)` for each stretch that is contiguous in both layouts.
template <class Visit>
void forEachStretch(auto &tensor, const ssmc_tensor &layout, Visit visit) {
  size_t outerAxes = layout.rank;
  int64_t stretch = 1;
  while (outerAxes > 0 &&
         (layout.shape[outerAxes - 1] == 1 || layout.strides[outerAxes - 1] == stretch))
    stretch *= layout.shape[--outerAxes];

  const size_t stretchBytes = stretch * tensor.dtype->bytes;
  for (size_t dense = 0; dense < tensor.bytes.size(); dense += stretchBytes) {
    size_t offset = 0, rest = dense / stretchBytes;
    for (size_t axis = outerAxes; axis-- > 0; rest /= layout.shape[axis])
      offset += rest % layout.shape[axis] * layout.strides[axis];
    visit(offset * tensor.dtype->bytes, tensor.bytes.data() + dense, stretchBytes);
  }
}

} // namespace

const Dtype *findDtype(std::string_view text, const char *Dtype::*spelling) {
  const Dtype *found = std::ranges::find(dtypes, text, spelling);
  return found == std::end(dtypes) ? nullptr : found;
}

const Dtype &dtypeNamed(std::string_view name) {
  if (const Dtype *dtype = findDtype(name, &Dtype::name))
    return *dtype;
  throw Failure("ssmc", "unknown dtype '" + std::string(name) + "'");
}

std::string listText(std::span<const int64_t> numbers) {
  std::string text;
  for (int64_t number : numbers)
    text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string typeText(std::string_view dtype, std::span<const int64_t> shape) {
  return std::string(dtype) + " " + listText(shape);
}

ssmc_tensor describeTensor(const std::string &name, const Dtype &dtype,
                           std::span<const int64_t> shape, std::span<const int64_t> strides) {
  size_t elements = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    elements += (shape[axis] - 1) * strides[axis];
  if (std::ranges::count(shape, 0))
    elements = 0;
  return {name.c_str(), dtype.name,     shape.size(),
          shape.data(), strides.data(), elements * dtype.bytes};
}

bool layOut(const Tensor &tensor, const ssmc_tensor &layout, char *out) {
  forEachStretch(tensor, layout, [&](size_t offset, const char *dense, size_t bytes) {
    std::memcpy(out + offset, dense, bytes);
  });
  bool intact = true;
  forEachStretch(tensor, layout, [&](size_t offset, const char *dense, size_t bytes) {
    intact &= std::memcmp(out + offset, dense, bytes) == 0;
  });
  return intact;
}

Tensor gather(const ssmc_tensor &layout, const char *memory) {
  Tensor tensor{&dtypeNamed(layout.dtype), {layout.shape, layout.shape + layout.rank}, {}};
  tensor.bytes.resize(std::reduce(tensor.shape.begin(), tensor.shape.end(), tensor.dtype->bytes,
                                  std::multiplies()));
  forEachStretch(tensor, layout, [&](size_t offset, char *dense, size_t bytes) {
    std::memcpy(dense, memory + offset, bytes);
  });
  return tensor;
}

} // namespace ssmc::runtime
