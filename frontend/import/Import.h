// From the JSON of docs/graph-format.md to the ssm dialect.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>
#include <vector>

namespace mlir::ssm::importer {

/// A module with one function, `forward`, whose mutation and aliasing are as recorded. On failure,
/// returns null after a diagnostic that names a JSON path or the user's source line.
OwningOpRef<ModuleOp> importGraph(MLIRContext &context, StringRef path);

/// The ops that `importGraph` knows, sorted, without overload or trailing underscore.
std::vector<std::string> importableOps();

} // namespace mlir::ssm::importer
