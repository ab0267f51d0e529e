// From the JSON of docs/graph-format.md to the ssm dialect.
#pragma once

#include "frontend/import/Hazard.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm::importer {

/// A module with one function, `forward`, whose mutation and aliasing are as recorded. On failure,
/// returns null after a diagnostic that names a JSON path or the user's source line.
OwningOpRef<ModuleOp> importGraph(MLIRContext &context, StringRef path);

/// The ops that `importGraph` knows, sorted, without overload or trailing underscore.
std::vector<std::string> importableOps();

/// The graph's list of writes that would break eager PyTorch's backward, or none if the file is not
/// a graph. Compiled code needs none of it, so it can be read even if the graph cannot be compiled.
std::vector<ssmc::Hazard> readHazards(StringRef path);

} // namespace mlir::ssm::importer
