// From the JSON of docs/graph-format.md to the ssm dialect.
#pragma once

#include "dialect/core/Types.h"
#include "frontend/import/Hazard.h"
#include "passes/emit/Program.h"

#include "mlir/IR/BuiltinOps.h"

#include <map>

namespace mlir::ssm::importer {

/// The symbolic sizes of an import. They stay symbols only while a `SymbolicSizes` exists.
struct ImportedSizes {
  std::map<std::string, int64_t> given; ///< A size that is left out takes the graph's example.
  std::vector<ssmc::Size> declared;     ///< The import fills this in.
  bool areNumbers = false;              ///< Whether to import them as their values in any case.
};

/// A module with one function, `forward`, whose mutation and aliasing are as recorded. On failure,
/// returns null after a diagnostic that names a JSON path or the user's source line.
OwningOpRef<ModuleOp> importGraph(MLIRContext &context, StringRef path, ImportedSizes &sizes);

/// The shape of each input, if the graph has symbolic sizes. It fails as `importGraph` does.
FailureOr<std::map<std::string, Shape>> importInputShapes(MLIRContext &context, StringRef path,
                                                          ImportedSizes &sizes);

/// The ops that `importGraph` knows, sorted, without overload or trailing underscore.
std::vector<std::string> importableOps();

/// The graph's list of writes that would break eager PyTorch's backward, or none if the file is not
/// a graph. Compiled code needs none of it, so it can be read even if the graph cannot be compiled.
std::vector<ssmc::Hazard> readHazards(StringRef path);

} // namespace mlir::ssm::importer
