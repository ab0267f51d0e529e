// Runs a function by its ops' float64 meanings. This defines the numbers that code must reproduce.
#pragma once

#include "dialect/core/Interfaces.h"
#include "dialect/core/Port.h"

#include <map>

namespace mlir::ssm {

/// Takes and returns row-major elements. With `roundEveryOp`, each float is rounded to its type, as
/// in eager PyTorch; otherwise only integers are.
FailureOr<SmallVector<Elements>> interpret(func::FuncOp function, ArrayRef<Elements> arguments,
                                           bool roundEveryOp = false);
/// The same for a block that is known to hold only ops with a meaning.
SmallVector<Elements> interpretBlock(Block &block, ArrayRef<Elements> arguments, bool roundEveryOp);

/// The elements of arguments and results, by the role and the name of their ports.
using PortValues = std::map<std::pair<Role, std::string>, Elements>;
/// Takes each argument from `values`, and adds the results to them.
LogicalResult interpret(func::FuncOp function, PortValues &values, bool roundEveryOp = false);

/// The meaning of a Combine. NaN spreads, and `a` wins a tie.
Scalar combined(Combine how, Scalar a, Scalar b);

} // namespace mlir::ssm
