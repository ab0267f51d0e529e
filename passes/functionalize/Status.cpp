#include "passes/functionalize/Status.h"

#include "dialect/Origin.h"

namespace mlir::ssm {
namespace {

constexpr double noFailure = 0x1p40;

/// The values that depend on an argument which no result and no check of `function` reads.
DenseSet<Value> valuesOfUnreadArguments(func::FuncOp function) {
  DenseSet<Value> read, others;
  for (Operation &op : llvm::reverse(function.front()))
    if (op.getNumResults() == 0 ||
        llvm::any_of(op.getResults(), [&](Value result) { return read.contains(result); }))
      op.walk([&](Operation *user) { read.insert_range(user->getOperands()); });
  for (Value argument : function.getArguments())
    if (!read.contains(argument))
      others.insert(argument);
  for (Operation &op : function.front())
    op.walk([&](Operation *user) {
      if (llvm::any_of(user->getOperands(), [&](Value x) { return others.contains(x); }))
        others.insert_range(op.getResults());
    });
  return others;
}

} // namespace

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
  descriptions.push_back(fields.getDictionary(op.getContext()));

  Term number = holds.site.constant(holds.shape(), b.getI64Type(), double(descriptions.size()),
                                    /*runtime=*/true);
  join(select(holds, noFailure, number).min(allAxes(holds.rank())));
}

void Status::takeChecks(llvm::iterator_range<Block::iterator> ops) {
  SmallVector<CheckOp> checks;
  for (Operation &op : ops)
    if (auto check = dyn_cast<CheckOp>(op))
      checks.push_back(check);
  for (CheckOp check : checks) {
    OpBuilder builder(check->getBlock()->getTerminator());
    add(check, {check.getHolds(), {builder, check.getLoc()}});
    check.erase();
  }
}

void Status::takeResult(func::FuncOp function) {
  llvm::BitVector isStatus(function.getNumResults());
  for (unsigned index : llvm::seq(function.getNumResults()))
    isStatus[index] = resultPort(function, index).role == Role::Status;
  if (isStatus.none())
    return;
  Operation *exit = function.front().getTerminator();
  OpBuilder builder(exit);
  Value old = exit->getOperand(isStatus.find_first());
  Site site(builder, old.getLoc());
  eraseResults(function, isStatus);

  DenseSet<Value> unavailable = valuesOfUnreadArguments(function);
  if (!unavailable.contains(old))
    return join(select(equal(site(old), 0), noFailure, site(old)));
  // The status selects the minimum of one number for each check.
  SmallVector<Value> numbers;
  if (auto result = old.getDefiningOp<SelectOp>())
    numbers.push_back(result.getB());
  while (!numbers.empty())
    if (Value number = numbers.pop_back_val(); !unavailable.contains(number))
      join(site(number));
    else if (auto pair = number.getDefiningOp<MinimumOp>())
      llvm::append_range(numbers, pair.getOperands());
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
