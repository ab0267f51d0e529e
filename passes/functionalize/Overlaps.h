// Inputs that share memory, so that a write to one shows in another.
#pragma once

#include "dialect/core/Port.h"
#include "dialect/core/Term.h"

namespace mlir::ssm {

bool mayOverlapItself(const Port &port);

/// What the input `reader`, which held `old`, holds once the input `writer` holds `written`.
Term afterWrite(Term old, const Port &reader, Term written, const Port &writer);

} // namespace mlir::ssm
