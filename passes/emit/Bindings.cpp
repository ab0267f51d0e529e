#include "passes/emit/Bindings.h"

#include "passes/emit/Formulas.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

std::string Bindings::integer(Extent number) {
  record.ints.push_back(sized(number));
  return llvm::formatv("ints[{0}]", record.ints.size() - 1);
}

std::string Bindings::real(Real number) {
  record.reals.push_back({number.hint(), number.isSymbolic() ? int64_t(number.step()) : -1});
  return llvm::formatv("launch->reals[{0}]", record.reals.size() - 1);
}

std::string Bindings::pointer(Value buffer, Extent offset, bool written) {
  if (auto part = buffer.getDefiningOp<StepBufferOp>()) {
    std::string start = pointer(part.getBuffer(), offset + part.getOffset(), written);
    Extent stride = part.getStride();
    return stride == 0
               ? start
               : "(" + start + " + " + stepName(part.loop()) + " * " + integer(stride) + ")";
  }
  if (auto tiles = dyn_cast<InTilesLaunch>(buffer.getParentBlock()->getParentOp())) {
    TileShape shape = tiles.getShape();
    std::array numbers{integer(*buffer.getDefiningOp<AllocOp>().getAt()),
                       integer(bytesOf(buffer) / (shape.batch * shape.length)),
                       integer(offset * bytesOf(elementOf(buffer)))};
    return llvm::formatv("static_cast<{0}>(tile.local({1}))", pointerType(buffer, written),
                         llvm::iterator_range(numbers));
  }
  using Space = ssmc::Address::Space;
  ssmc::Address address{Space::Argument, 0, {}, written};
  Extent bytes = offset * bytesOf(elementOf(buffer));
  if (auto argument = dyn_cast<BlockArgument>(buffer)) {
    address.argument = argument.getArgNumber();
  } else {
    auto tape = buffer.getDefiningOp<TapeOp>();
    address.space = tape ? Space::Tape : Space::Scratch;
    address.value =
        tape ? tape.getSlot() : scratch.try_emplace(buffer, scratch.size()).first->second;
    bytes += tape ? *tape.getAt() : *buffer.getDefiningOp<AllocOp>().getAt();
  }
  address.bytes = sized(bytes);
  record.buffers.push_back(address);
  return llvm::formatv("static_cast<{0}>(buffers[{1}])", pointerType(buffer, written),
                       record.buffers.size() - 1);
}

std::string stepName(RunsSteps loop) {
  auto outer = loop->getParentOfType<RunsSteps>();
  return outer ? "inner_" + stepName(outer) : "step";
}

std::string pointerType(Value buffer, bool written) {
  return ((written ? "" : "const ") + cppName(elementOf(buffer)) + " *").str();
}

} // namespace mlir::ssm
