#include "passes/emit/Describe.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::ssm {
namespace {

/// The origin of the launch itself, followed by those of the arithmetic in its stages.
SmallVector<Origin> originsOf(Launch kernel) {
  SmallVector<Origin> origins{Origin::of(kernel.getLoc())};
  kernel.arguments().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<Pointwise, Launch>(op))
      origins.push_back(Origin::of(op->getLoc()));
  });
  return origins;
}

void addOnce(std::vector<std::string> &items, const std::string &item) {
  if (!item.empty() && !llvm::is_contained(items, item))
    items.push_back(item);
}

/// Accesses that start at the same element of a buffer count once, as the largest of them. Those of
/// one buffer, such as a filter's shifted reads or lookups in a table, count at most as all of it.
int64_t bytesMoved(Launch kernel) {
  if (auto loop = dyn_cast<RunsSteps>(*kernel))
    return loop.getSteps().hint() *
           llvm::sum_of(llvm::map_range(kernel.arguments().getOps<Launch>(), bytesMoved));
  DenseMap<Value, DenseMap<Extent, int64_t>> touched;
  kernel.walk([&](Access access) {
    if (isa<PositionOp>(access))
      return;
    Value buffer = access->getOperands().back();
    int64_t bytes = bytesOf(elementOf(buffer));
    for (auto [size, stride] :
         llvm::zip_equal(cast<StageOp>(access->getParentOp()).getSizes(), access.getStrides()))
      bytes *= stride == 0 && !isa<LookupOp>(access) ? 1 : size.hint();
    int64_t &most = touched[buffer][access.getOffset()];
    most = std::max(most, bytes);
  });
  kernel.walk([&](Operation *op) {
    if (isa<BufferArgument, Launch>(op))
      for (Value buffer : op->getOperands())
        touched[buffer][0] = bytesOf(buffer).hint();
  });
  int64_t total = 0;
  for (auto &[buffer, starts] : touched)
    if (buffer.getParentBlock() != &kernel.arguments()) // A buffer of one tile stays in cache.
      total += std::min(llvm::sum_of(llvm::make_second_range(starts)), bytesOf(buffer).hint());
  return total;
}

/// A line break would end the comment early, and a final backslash would extend it over the code.
std::string commentLine(StringRef text) {
  std::string line = "// ";
  for (char c : text.rtrim(" \t\n\v\f\r\\"))
    line += uint8_t(c) < ' ' ? ' ' : c;
  return StringRef(line).rtrim(" \\").str() + "\n";
}

} // namespace

ssmc::LaunchRecord describeLaunch(Launch kernel) {
  ssmc::LaunchRecord launch{.algorithm = kernel.kernel().str(),
                            .bytesMoved = bytesMoved(kernel),
                            .conditional = bool(kernel.getCondition())};
  for (const Origin &origin : originsOf(kernel)) {
    if (launch.module.empty())
      launch.module = origin.module;
    addOnce(launch.fused, origin.opName().str());
    if (origin.line && launch.sources.empty())
      launch.text = origin.text.trim();
    if (origin.line)
      addOnce(launch.sources, origin.place());
  }
  return launch;
}

std::string kernelName(const ssmc::LaunchRecord &launch) {
  constexpr size_t longestModule = 64;
  std::string name;
  for (char c : StringRef(launch.module).take_back(longestModule).str() + "_" + launch.algorithm)
    if (llvm::isAlnum(c))
      name += c;
    else if (!name.empty() && name.back() != '_')
      name += '_';
  return llvm::isDigit(name.front()) ? "layer_" + name : name;
}

std::string kernelComment(Launch kernel) {
  std::vector<std::string> lines;
  for (const Origin &origin : originsOf(kernel))
    if (origin.line)
      addOnce(lines, commentLine(origin.place() + ": " + origin.text.trim().str()));
  return llvm::join(lines, "");
}

} // namespace mlir::ssm
