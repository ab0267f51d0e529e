#include "tools/ssmc-opt/SimulatedLaunch.h"

namespace mlir::ssm {

Numbers SimulatedLaunch::call(StageOp stage, Point point, ArrayRef<double> in) {
  SmallVector<int64_t> index(stage.getSizes().size());
  for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(index.size()))) {
    int64_t &left = point[stage.getCoordinates()[axis]];
    index[axis] = left % stage.getSizes()[axis];
    left /= stage.getSizes()[axis];
  }
  if (point != Point{})
    broken = "calls a stage outside its sizes";
  llvm::SmallDenseMap<Value, Scalar, 64> known;
  for (auto [argument, x] : llvm::zip_equal(stage.getBody()->getArguments(), in))
    known[argument] = x;
  SmallVector<std::pair<double *, double>> stores;
  for (Operation &op : stage.getBody()->without_terminator()) {
    auto x = llvm::map_to_vector<3>(op.getOperands(), [&](Value v) { return known.lookup(v); });
    if (auto access = dyn_cast<Access>(op)) {
      int64_t position = std::inner_product(index.begin(), index.end(), access.getStrides().begin(),
                                            int64_t(access.getOffset()));
      if (auto store = dyn_cast<StoreOp>(op))
        stores.emplace_back(&memory.cell(store.getBuffer(), position), x[0].real());
      else if (auto lookup = dyn_cast<LookupOp>(op))
        known[lookup] = memory.cell(
            lookup.getBuffer(),
            position + int64_t(lookup.getStep()) *
                           int64_t(std::fmin(std::fmax(x[0].real(), 0), lookup.getCount() - 1)));
      else
        known[op.getResult(0)] =
            isa<LoadOp>(op) ? memory.cell(op.getOperand(0), position) : double(position);
      continue;
    }
    Scalar y = cast<Computation>(op).evaluate(
        llvm::map_to_vector<3>(x, [](const Scalar &number) { return &number; }))[0];
    Type element = elementOf(op.getResult(0));
    known[op.getResult(0)] = isInexact(element) ? y : roundTo(element, y);
  }
  for (auto [cell, x] : stores)
    *cell = x;
  return llvm::map_to_vector(stage.getBody()->getTerminator()->getOperands(),
                             [&](Value v) { return known[v].real(); });
}

} // namespace mlir::ssm
