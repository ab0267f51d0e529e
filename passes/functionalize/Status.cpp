#include "passes/functionalize/Status.h"

#include "dialect/Origin.h"

namespace mlir::ssm {
namespace {

constexpr double noFailure = 0x1p40;

} // namespace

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
  descriptions.push_back(fields.getDictionary(op.getContext()));

  Term number = holds.site.constant(holds.shape(), b.getI64Type(), double(descriptions.size()),
                                    /*runtime=*/true);
  Term own = select(holds, noFailure, number).min(allAxes(holds.rank()));
  first = first ? minimum(own, first) : own;
}

Term Status::andNoFailure(Term holds) const { return first ? holds & (first >= noFailure) : holds; }

void Status::addResult(func::FuncOp function) const {
  if (!first)
    return;
  ssm::addResult(function, select(first < noFailure, first, 0), {Role::Status, "status"});
  function->getParentOp()->setAttr(checksAttribute,
                                   ArrayAttr::get(function.getContext(), descriptions));
}

} // namespace mlir::ssm
