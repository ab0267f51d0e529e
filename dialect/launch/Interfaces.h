// The C++ types that the interfaces in Interfaces.td and the op classes in Base.td refer to.
#pragma once

#include "dialect/core/Target.h"
#include "dialect/core/Types.h"
#include "dialect/launch/Problems.h"

#include "common/problems.h"

#include "mlir/IR/OpImplementation.h"

#include <bit>

namespace mlir::ssm {

struct Group;
class LaunchBuilder;
class SimulatedLaunch;

/// The ops on a kernel's result that can be fused into it.
enum class Epilogue { None, Pointwise, PointwiseAndRowReductions };

struct FusionRules {
  Epilogue epilogue = Epilogue::Pointwise;
  /// The kernel reads this many leading operands from memory. The others are fused into it.
  unsigned storedOperands = 0;
  /// Whether the stored operands, and the result, must be dense and row-major.
  bool rowMajorOperands = false, rowMajorResult = false;
  /// Whether the operands have the result's axes, and are best laid out as the result is.
  bool operandsFollowResult = false;
  /// Whether the first loop order is faster than the others, so that producers should serve it.
  bool prefersFirstOrder = false;
  /// Whether the operands that are fused into it are so much larger than its others, as the scores
  /// of attention are, that they should be computed again rather than stored.
  bool hasLargeOperands = false;
  /// If there are sizes, the kernel gives its result as separate pieces along that axis.
  int64_t pieceAxis = 0;
  Shape pieceSizes;

  /// The rules of a kernel that has no stages, and only takes pointers.
  static FusionRules unfused(unsigned operands) { return {Epilogue::None, operands, true, true}; }
};

/// Ops that share a launch with the producers of their operands, which are never stored.
struct Cluster {
  SmallVector<Operation *, 2> results; ///< These are adjacent, and the first is the anchor.
  SmallVector<Operation *> producers;  ///< Nothing outside the cluster uses these.
  Operation *base = nullptr;           ///< The only producer that is not elementwise or a view.
};

/// What a launch's body must hold at one position. A count of -1 allows any.
struct Slot {
  enum Count { One, Optional, OneOrMore };
  StringRef op, name;
  int inputs, outputs;
  Count count;
};
LogicalResult verifyLaunch(Operation *launch, ArrayRef<Slot> slots);

/// A struct of Problems.h is stored as an array attribute.
template <class Struct>
DenseI64ArrayAttr packFields(Builder builder, const Struct &fields) {
  return builder.getDenseI64ArrayAttr(
      std::bit_cast<std::array<int64_t, sizeof(Struct) / sizeof(int64_t)>>(fields));
}
template <class Struct, size_t Count>
Struct unpackFields(ArrayRef<int64_t> numbers) {
  std::array<int64_t, Count> fields{};
  llvm::copy(numbers.take_front(Count), fields.begin());
  return std::bit_cast<Struct>(fields);
}

/// The syntax `(batch = 2, length = 64)`, for the `names` "batch length".
ParseResult parseFields(OpAsmParser &parser, DenseI64ArrayAttr &fields, StringRef names);
void printFields(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr fields, StringRef names);

/// How a template argument is spelled in C++.
inline std::string cppText(Type element) { return cppName(element).str(); }
inline std::string cppText(bool flag) { return flag ? "true" : "false"; }
inline std::string cppText(uint64_t number) { return std::to_string(number); }

} // namespace mlir::ssm

#include "LaunchInterfaces.h.inc"
