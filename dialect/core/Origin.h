// Where in the user's program an op came from, kept in its location.
#pragma once

#include "mlir/IR/Location.h"

namespace mlir::ssm {

/// Remarks that `ssmc explain` reports start with this.
constexpr StringLiteral raisedRemark = "raised: ";

struct Origin {
  StringRef file;
  unsigned line = 0;
  StringRef text;   ///< That line of source.
  StringRef module; ///< Such as "blocks.0.layer".
  StringRef op;     ///< Such as "aten.gelu.default".
  /// The numbers of the checkpointed regions that the op is in, from the outermost.
  ArrayRef<int64_t> checkpoints;

  static Origin of(Location location);
  Location location(MLIRContext *context) const;

  /// Such as "gelu".
  StringRef opName() const { return op.split('.').second.split('.').first; }
  /// "file:line", or the file alone if the line is unknown.
  std::string place() const;
};

/// Reports a problem with the user's program, and what to do about it.
LogicalResult refuse(Location location, const Twine &problem, StringRef advice);

} // namespace mlir::ssm
