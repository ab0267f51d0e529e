// The verifiers and the syntax of launches and stages. They prove that no stage leaves its buffers.

#include "dialect/Ops.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::ssm {
namespace {

LogicalResult verifyAccess(Access op, Value buffer, Extent furthest = 0) {
  ArrayRef<Extent> sizes = cast<StageOp>(op->getParentOp()).getSizes();
  if (op.getStrides().size() != sizes.size())
    return op.emitOpError("needs one stride for each axis of its stage");
  Extent lowest = op.getOffset(), highest = lowest;
  (furthest < 0 ? lowest : highest) += furthest;
  for (auto [size, stride] : llvm::zip_equal(sizes, op.getStrides()))
    (stride < 0 ? lowest : highest) += (size - 1) * stride;
  if (buffer && (lowest < 0 || highest >= countOf(buffer)))
    return op.emitOpError("reaches outside its buffer");
  return success();
}

LogicalResult verifyValues(StageOp stage, const Slot &slot) {
  auto inputs = int(stage.getBody()->getNumArguments());
  auto outputs = int(stage.getBody()->getTerminator()->getNumOperands());
  if (slot.inputs >= 0 && inputs != slot.inputs)
    return stage.emitOpError("takes ")
           << inputs << " values, but the template gives " << slot.inputs;
  if (slot.outputs >= 0 && outputs != slot.outputs)
    return stage.emitOpError("yields ")
           << outputs << " values, but the template takes " << slot.outputs;
  return success();
}

} // namespace

LogicalResult LoadOp::verify() { return verifyAccess(*this, getBuffer()); }
LogicalResult LookupOp::verify() {
  return verifyAccess(*this, getBuffer(), getStep() * (getCount() - 1));
}
LogicalResult StoreOp::verify() { return verifyAccess(*this, getBuffer()); }
LogicalResult PositionOp::verify() { return verifyAccess(*this, {}); }

LogicalResult StepBufferOp::verify() {
  Extent steps = loop().getSteps(), first = getOffset();
  auto [lowest, highest] = std::minmax({first, first + (steps - 1) * getStride()});
  if (lowest < 0 || highest + countOf(*this) > countOf(getBuffer()))
    return emitOpError("reaches outside its buffer");
  return success();
}

LogicalResult verifyLaunch(Operation *launch, ArrayRef<Slot> slots) {
  if (bool(cast<Launch>(launch).getCut()) !=
      isa_and_present<InTilesLaunch, LoopByRowsLaunch>(launch->getParentOp()))
    return launch->emitOpError(
        "needs a cut inside in_tiles and run_steps_by_rows, and none elsewhere");
  Block &body = launch->getRegion(0).front();
  auto next = body.begin();
  while (isa<InTilesLaunch, RunsSteps>(launch) && next != body.end() &&
         isa<AllocOp, StepBufferOp, Launch>(*next))
    ++next;
  for (const Slot &slot : slots) {
    auto fits = [&] { return next != body.end() && next->getName().getStringRef() == slot.op; };
    if (!fits() && slot.count != Slot::Optional)
      return launch->emitOpError("needs an ")
             << slot.op << " as its argument '" << slot.name << "'";
    for (bool more = true; more && fits(); more = slot.count == Slot::OneOrMore)
      if (auto stage = dyn_cast<StageOp>(*next++); stage && failed(verifyValues(stage, slot)))
        return failure();
  }
  if (next != body.end())
    return next->emitOpError("is not an argument of ") << launch->getName();
  return success();
}

ParseResult parseFields(OpAsmParser &parser, DenseI64ArrayAttr &fields, StringRef names) {
  SmallVector<int64_t> numbers;
  for (StringRef name : llvm::split(names, ' '))
    if ((numbers.empty() ? parser.parseLParen() : parser.parseComma()) ||
        parser.parseKeyword(name) || parser.parseEqual() ||
        parser.parseInteger(numbers.emplace_back()))
      return failure();
  fields = parser.getBuilder().getDenseI64ArrayAttr(numbers);
  return parser.parseRParen();
}

void printFields(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr fields, StringRef names) {
  const char *lead = "(";
  for (int64_t number : fields.asArrayRef()) {
    auto [name, rest] = names.split(' ');
    printer << std::exchange(lead, ", ") << name << " = " << number;
    names = rest;
  }
  printer << ")";
}

LogicalResult StageOp::verifyRegions() {
  if (getSizes().size() != getCoordinates().size() || getInner() > 2 ||
      llvm::any_of(getCoordinates(), [](int64_t c) { return c < 0 || c > 2; }))
    return emitOpError("needs a coordinate from 0 to 2 for each axis");
  if (llvm::count(getCoordinates(), getInner()) > 1)
    return emitOpError("has several axes in its inner coordinate");
  for (Operation &op : getBody()->without_terminator())
    if (!isa<Access, Pointwise, ConstantOp>(op) || llvm::any_of(op.getResults(), [](Value result) {
          return rankOf(result) != 0 || isComplex(result);
        }))
      return op.emitOpError("is not an operation on one real element");
  return success();
}

} // namespace mlir::ssm
