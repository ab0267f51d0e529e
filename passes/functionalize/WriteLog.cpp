#include "passes/functionalize/WriteLog.h"

#include "passes/functionalize/Roots.h"

namespace mlir::ssm {
namespace {

/// Finding a row takes about as long as copying this many bytes, and comparing two rows' numbers
/// about as long as copying one of those numbers.
constexpr int64_t bytesPerRow = 256, bytesPerComparison = 8;
/// A read repeats the work on every write before it.
constexpr size_t mostWritesBeforeRead = 16;

/// Accumulates selections of one input, to find a row size that divides them all and the cost of
/// those rows.
class RowCost {
public:
  explicit RowCost(Value input) : input(input), run(countOf(input)) {}

  void add(const Selection &selection) {
    std::optional<Extent> own = selection.runLength();
    known &= own.has_value();
    run = commonFactorOf(run, own.value_or(1));
    elements += selection.count();
  }

  /// The shape of a row: the most trailing axes, short of all, that every selection covers whole.
  ArrayRef<Extent> rowShape() const {
    ArrayRef<Extent> shape = shapeOf(input).drop_front();
    while (!isMultipleOf(run, countOf(shape)))
      shape = shape.drop_front();
    return shape;
  }
  Extent rows() const { return elements / countOf(rowShape()); }
  Extent bytes() const { return elements * bytesOf(elementOf(input)); }
  bool isCheap() const {
    return known && canAssumeLess(2 * (bytes() + rows() * bytesPerRow) - 1, bytesOf(input));
  }

private:
  Value input;
  Extent run, elements = 0;
  bool known = true;
};

/// Whether `view` joins axes whose elements are not in order in memory, which takes a copy.
bool joinsScatteredAxes(Value view) {
  bool joined = false;
  for (Operation *op = view.getDefiningOp(); isAlias(op); op = op->getOperand(0).getDefiningOp()) {
    auto arrange = dyn_cast<ArrangeOp>(op);
    if (joined && (isa<SliceOp, StridedOp>(op) || (arrange && !arrange.keepsOrder())))
      return true;
    joined |= isa<ReshapeOp>(op) && !cast<ReshapeOp>(op).sourceIndex();
  }
  return false;
}

} // namespace

WriteLog::WriteLog(func::FuncOp function) {
  auto storages = llvm::map_to_vector(function.getArguments(),
                                      [](BlockArgument x) { return argumentPort(x).storage; });
  for (auto [argument, storage] : llvm::zip_equal(function.getArguments(), storages))
    if (bytesOf(argument).hint() >= fewestPatchedBytes &&
        (storage < 0 || llvm::count(storages, storage) == 1))
      logs.try_emplace(argument);
}

void WriteLog::add(const Selection &target, Term values) {
  if (auto log = logs.find(rootOf(target.view)); log != logs.end())
    log->second.push_back({target, values});
}

WriteLog::Rows WriteLog::rowsOf(ArrayRef<Write> writes, ArrayRef<Extent> rowShape) {
  SmallVector<Term> positions, values;
  for (const Write &write : writes) {
    positions.push_back(write.target.rows(countOf(rowShape), write.values.site));
    Term parts = isComplex(write.values) ? asReal(write.values) : write.values;
    values.push_back(parts.reshape(replaced(rowShape, 0, 0, positions.back().shape())));
  }
  return {concat(positions, 0), concat(values, 0)};
}

std::optional<WriteLog::Rows> WriteLog::written(BlockArgument argument, int64_t mostBytes) const {
  auto log = logs.find(argument);
  if (log == logs.end() || log->second.empty())
    return std::nullopt;
  RowCost cost(argument);
  for (const Write &write : log->second)
    cost.add(write.target);
  bool splitsComplexNumbers = cost.rowShape().empty() && argumentPort(argument).complex;
  if (!cost.isCheap() || cost.bytes().hint() > mostBytes || splitsComplexNumbers)
    return std::nullopt;
  return rowsOf(log->second, cost.rowShape());
}

Term WriteLog::read(const Selection &source, OpSite site) const {
  auto log = logs.find(rootOf(source.view));
  if (log == logs.end() || log->second.size() > mostWritesBeforeRead)
    return {};
  ArrayRef<Write> writes = log->second;
  // Canonicalization already simplifies a slice of an input to which only slices were written.
  bool indexed = llvm::any_of(writes, [](const Write &write) { return write.target.positions; });
  if (source.positions ? writes.empty() && !joinsScatteredAxes(source.view) : !indexed)
    return {};

  auto argument = cast<BlockArgument>(log->first);
  RowCost cost(argument);
  cost.add(source);
  for (const Write &write : writes)
    cost.add(write.target);
  Extent length = countOf(cost.rowShape()), wanted = source.count() / length;
  Port port = argumentPort(argument);
  if (!cost.isCheap() || port.strides != denseStrides(port.shape) ||
      (cost.rows() - wanted).hint() >
          bytesOf(argument).hint() / (wanted.hint() * bytesPerComparison))
    return {};

  Term rows = source.rows(length, site);
  Term values = gather(site(argument).reshape({countOf(argument) / length, length}), rows, 0);
  if (!writes.empty()) {
    Rows fresh = rowsOf(writes, length);
    Term last = lastMatch(rows, fresh.positions);
    values = select((last < 0).arrange(0, values.shape()), values, gather(fresh.values, last, 0));
  }
  values = detach(values);
  return isComplex(source.view) ? asComplex(values.reshape({countOf(values) / 2, 2})) : values;
}

} // namespace mlir::ssm
