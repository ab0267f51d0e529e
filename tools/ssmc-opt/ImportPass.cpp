// ssmc-opt /dev/null --ssm-import=graph=model.json

#include "frontend/import/Import.h"
#include "tools/ssmc-opt/ToolPasses.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_IMPORTPASS
#include "ToolPasses.h.inc"

namespace {

struct ImportPass : impl::ImportPassBase<ImportPass> {
  using ImportPassBase::ImportPassBase;

  LogicalResult run(ModuleOp module) override {
    importer::ImportedSizes examples;
    OwningOpRef<ModuleOp> imported = importer::importGraph(getContext(), graph, examples);
    if (!imported)
      return failure();
    module.getBodyRegion().takeBody(imported->getBodyRegion());
    module->setAttrs(imported.get()->getAttrs());
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
