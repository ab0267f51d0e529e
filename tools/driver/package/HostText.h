// The pieces of a library's host code that graphs with fixed and with symbolic sizes share. A
// number with a formula is printed as an element of `v`, the array of the formulas' values.
#pragma once

#include "tools/driver/package/Library.h"
#include "tools/driver/support/Text.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace ssmc {

template <class Range, class Convert>
std::string joined(const Range &range, Convert convert) {
  return llvm::join(llvm::map_to_vector(range, convert), ", ");
}

std::string intText(int64_t number);
std::string numberText(Number number);

/// An expression of type `size_t`.
std::string countOfBytesText(Number bytes);

/// The definitions of a tensor's shape and strides, and the `ssmc_tensor` that points to them.
struct TensorText {
  /// `qualifier` is "const" or "constexpr".
  TensorText(const char *qualifier, size_t index, const std::string &label,
             const Argument &argument, Number bytes);

  std::string axes, tensor;
};

/// The array `tensors`, at the sizes that their program was compiled for.
std::string tensorsText(const std::vector<Field> &fields);

/// The array `members` and the function `pointers`.
std::string membersText(const Library &library, const Function &function);

/// The statements that make the launches.
std::string launchesText(const Entry &entry, const std::vector<std::string> &kernelNames);

/// The body of a function that words its argument `status`.
std::string statusText(const CompiledGraph &graph, const Program &program);

/// The lists and numbers that `runtime::Function` and `runtime::State` take.
struct CallText {
  CallText(const Variant &variant, bool forward, Arithmetic &arithmetic);

  std::vector<std::string> taped, cleared, optional, writes;
  int64_t status = -1;       ///< The position of the function's status, if it has one.
  int64_t statusMember = -1; ///< The same, if that is a member of the arguments struct.
  std::string statusOffset, tapeBytes, arenaBytes;
};

/// All the functions of a graph with symbolic sizes.
std::string sizedGraphText(const Library &library, const CompiledGraph &graph,
                           const LibraryKernels &kernels);

} // namespace ssmc
