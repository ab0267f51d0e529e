#include "tools/driver/execution/Elements.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

namespace ssmc {
namespace {

using llvm::APFloat;
using runtime::Dtype;

static_assert(llvm::endianness::native == llvm::endianness::little, "as safetensors are");

const llvm::fltSemantics &halfSemantics(const Dtype &dtype) {
  return std::string_view(dtype.name) == "float16" ? APFloat::IEEEhalf() : APFloat::BFloat();
}

double decode(const Dtype &dtype, uint64_t bits) {
  if (dtype.kind == Dtype::Kind::Signed)
    return static_cast<double>(llvm::SignExtend64(bits, 8 * dtype.bytes));
  if (dtype.kind != Dtype::Kind::Float)
    return static_cast<double>(bits);
  if (dtype.bytes == sizeof(double))
    return llvm::bit_cast<double>(bits);
  if (dtype.bytes == sizeof(float))
    return llvm::bit_cast<float>(static_cast<uint32_t>(bits));
  return APFloat(halfSemantics(dtype), llvm::APInt(16, bits)).convertToDouble();
}

uint64_t encode(const Dtype &dtype, double element) {
  if (dtype.kind != Dtype::Kind::Float)
    return static_cast<int64_t>(element);
  if (dtype.bytes == sizeof(double))
    return llvm::bit_cast<uint64_t>(element);
  if (dtype.bytes == sizeof(float))
    return llvm::bit_cast<uint32_t>(static_cast<float>(element));
  APFloat half(element);
  bool inexact = false;
  half.convert(halfSemantics(dtype), APFloat::rmNearestTiesToEven, &inexact);
  return half.bitcastToAPInt().getZExtValue();
}

} // namespace

std::vector<double> elementsOf(const Tensor &tensor) {
  const size_t size = tensor.dtype->bytes;
  std::vector<double> elements(tensor.bytes.size() / size);
  for (size_t i = 0; i < elements.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &tensor.bytes[i * size], size);
    elements[i] = decode(*tensor.dtype, bits);
  }
  return elements;
}

Tensor tensorOf(const Argument &argument, const std::vector<double> &elements) {
  const Dtype &dtype = runtime::dtypeNamed(argument.dtype);
  Tensor tensor{&dtype, valuesOf(argument.shape), std::string(elements.size() * dtype.bytes, 0)};
  for (size_t i = 0; i < elements.size(); ++i) {
    const uint64_t bits = encode(dtype, elements[i]);
    std::memcpy(&tensor.bytes[i * dtype.bytes], &bits, dtype.bytes);
  }
  return tensor;
}

} // namespace ssmc
