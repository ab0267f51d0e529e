#include "dialect/core/Origin.h"

#include "mlir/IR/Builders.h"

namespace mlir::ssm {

Origin Origin::of(Location location) {
  Origin origin;
  if (auto place = location->findInstanceOf<FileLineColLoc>())
    origin = {place.getFilename(), place.getLine()};
  if (auto fused = location->findInstanceOf<FusedLocWith<ArrayAttr>>();
      fused && fused.getMetadata().size() >= 3 &&
      llvm::all_of(fused.getMetadata().getValue().take_front(3), llvm::IsaPred<StringAttr>)) {
    auto field = [&](unsigned i) { return cast<StringAttr>(fused.getMetadata()[i]).getValue(); };
    origin = {origin.file, origin.line, field(0), field(1), field(2)};
    if (auto numbers = dyn_cast<DenseI64ArrayAttr>(fused.getMetadata().getValue().back()))
      origin.checkpoints = numbers;
  }
  return origin;
}

Location Origin::location(MLIRContext *context) const {
  Builder builder(context);
  SmallVector<Attribute, 4> fields(builder.getStrArrayAttr({text, module, op}).getValue());
  if (!checkpoints.empty())
    fields.push_back(builder.getDenseI64ArrayAttr(checkpoints));
  return FusedLoc::get(context, {FileLineColLoc::get(context, file, line, 0)},
                       builder.getArrayAttr(fields));
}

std::string Origin::place() const { return line ? (file + ":" + Twine(line)).str() : file.str(); }

LogicalResult refuse(Location location, const Twine &problem, StringRef advice) {
  (emitError(location) << problem).attachNote() << advice;
  return failure();
}

} // namespace mlir::ssm
