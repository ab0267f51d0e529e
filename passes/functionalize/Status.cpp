#include "passes/functionalize/Status.h"

namespace mlir::ssm {

constexpr double noFailure = 0x1p40;

Status::Status(ModuleOp module) {
  if (auto earlier = module->getAttrOfType<ArrayAttr>(checksAttribute))
    llvm::append_range(descriptions, earlier);
}

void Status::join(Term number) { first = first ? minimum(number, number.site(first)) : number; }

void Status::add(CheckOp op, Term holds) {
  Builder &b = *holds.site.builder;
  Origin origin = Origin::of(op.getLoc());
  std::string message = origin.place() + ": error: " + op.getMessage().str();
  if (!origin.text.empty())
    message += "\n    " + origin.text.str();
  NamedAttrList fields;
  fields.set("message", b.getStringAttr(message));
  if (op.getGuard())
    fields.set("guard", b.getUnitAttr());
  if (op.getBounds())
    fields.set("bounds", b.getUnitAttr());
  descriptions.push_back(fields.getDictionary(op.getContext()));

  Term number = holds.site.constant(holds.shape(), b.getI64Type(), double(descriptions.size()),
                                    /*runtime=*/true);
  join(select(holds, noFailure, number).min(allAxes(holds.rank())));
}

void Status::takeChecks(llvm::iterator_range<Block::iterator> ops) {
  for (CheckOp check : llvm::map_to_vector(llvm::make_filter_range(ops, llvm::IsaPred<CheckOp>),
                                           llvm::CastTo<CheckOp>)) {
    OpBuilder builder(check->getBlock()->getTerminator());
    add(check, {check.getHolds(), {builder, check.getLoc()}});
    check.erase();
  }
}

void Status::takeResult(func::FuncOp function, unsigned index) {
  OpBuilder builder(function.front().getTerminator());
  Term earlier(returnedBy(function)[index], {builder, returnedBy(function)[index].getLoc()});
  join(select(equal(earlier, 0), noFailure, earlier));
}

Term Status::andNoFailure(Term holds) const {
  return first ? holds & (holds.site(first) >= noFailure) : holds;
}

void Status::addResult(func::FuncOp function, const Twine &name) const {
  if (!first)
    return;
  OpBuilder builder(function.front().getTerminator());
  Term number(first, {builder, first.getLoc()});
  ssm::addResult(function, select(number < noFailure, number, 0), {Role::Status, name.str()});
  function->getParentOp()->setAttr(checksAttribute,
                                   ArrayAttr::get(function.getContext(), descriptions));
}

} // namespace mlir::ssm
