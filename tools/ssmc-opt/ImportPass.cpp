// ssmc-opt /dev/null --ssm-import=graph=model.json

#include "frontend/import/Import.h"
#include "passes/Passes.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {
namespace {

struct ImportPass : PassWrapper<ImportPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ImportPass)

  ImportPass() = default;
  ImportPass(const ImportPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "ssm-import"; }
  StringRef getDescription() const override { return "Replace the module by a JSON graph"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<SsmDialect, func::FuncDialect>();
  }

  void runOnOperation() override {
    OwningOpRef<ModuleOp> imported = importer::importGraph(getContext(), graph);
    if (!imported)
      return signalPassFailure();
    getOperation().getBodyRegion().takeBody(imported->getBodyRegion());
    getOperation()->setAttrs(imported.get()->getAttrs());
  }

  Option<std::string> graph{*this, "graph", llvm::cl::desc("The path of a graph from ssmc.export")};
};

} // namespace

void registerImportPass() { PassRegistration<ImportPass>(); }

} // namespace mlir::ssm
