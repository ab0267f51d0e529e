// Tensors in host memory, and their dtypes.
#pragma once

#include "ssmc/runtime.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ssmc::runtime {

struct Dtype {
  enum class Kind : uint8_t { Bool, Unsigned, Signed, Float };
  const char *name;     ///< As in the graph format.
  const char *fileName; ///< As in safetensors.
  const char *cType;    ///< uint16_t for the half types.
  size_t bytes;
  Kind kind;
};

/// The dtype whose `spelling` is `text`, or null.
const Dtype *findDtype(std::string_view text, const char *Dtype::*spelling);

/// The dtype of that name in the graph format. Throws if there is none.
const Dtype &dtypeNamed(std::string_view name);

/// A dense, row-major tensor.
struct Tensor {
  const Dtype *dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

/// Such as "[2, 3]".
std::string listText(std::span<const int64_t> numbers);

/// Such as "float32 [2, 3]".
std::string typeText(std::string_view dtype, std::span<const int64_t> shape);

/// The result points into the arguments, which must outlive it.
ssmc_tensor describeTensor(const std::string &name, const Dtype &dtype,
                           std::span<const int64_t> shape, std::span<const int64_t> strides);

/// Copies a tensor of the layout's dtype and shape to the layout's strides. Returns false if
/// elements that differ fall on one address, as under a stride of zero.
bool layOut(const Tensor &tensor, const ssmc_tensor &layout, char *out);

/// The tensor that lies in `memory` at the layout's strides.
Tensor gather(const ssmc_tensor &layout, const char *memory);

} // namespace ssmc::runtime
