// The rules of ssm.short_conv.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

int64_t tapCount(ShortConvOp op) { return shapeOf(op.getTaps())[op.getAxis()]; }
int64_t reach(ShortConvOp op) { return (tapCount(op) - 1) * op.getDilation(); }

/// For each tap, the elements of the source that it multiplies. All are views of one padded copy.
SmallVector<Term> shiftsOf(ShortConvOp op, OpSite site) {
  int64_t axis = op.getAxis();
  Extent length = shapeOf(op)[axis];
  Term source = site(op.getSource());
  if (auto widened = source.getDefiningOp<ConvertOp>();
      widened && isHalf(elementOf(widened.getA())) && !isHalf(source.element()))
    source = site(widened.getA());
  Term padded =
      source.pad(axis, -op.getOffset(), op.getOffset() + reach(op) + length - source.size(axis));
  return llvm::map_to_vector(llvm::seq(tapCount(op)), [&](int64_t tap) {
    return padded.slice(axis, tap * op.getDilation(), length).to(elementOf(op));
  });
}

} // namespace

LogicalResult ShortConvOp::verify() {
  ArrayRef<Extent> source = shapeOf(getSource()), taps = shapeOf(getTaps());
  if (!hasAxis(getSource(), getAxis()) || rankOf(*this) != rankOf(getSource()) ||
      without(shapeOf(*this), getAxis()) != without(source, getAxis()))
    return emitOpError("may change only the size of its axis");
  if (!llvm::equal(without(taps, getAxis()), without(source, getAxis()),
                   [](Extent own, Extent size) { return own == 1 || own == size; }) ||
      taps.size() != source.size())
    return emitOpError("needs taps that broadcast along the source's other axes");
  return success();
}

Elements ShortConvOp::evaluate(Operands operands) {
  int64_t axis = getAxis(), length = shapeOf(getSource())[axis];
  Strides source = denseStrides(shapeOf(getSource())), taps = denseStrides(shapeOf(getTaps()));
  Strides time(source.size(), 0);
  int64_t sourceStep = std::exchange(source[axis], 0), tapStep = std::exchange(taps[axis], 0);
  time[axis] = 1;
  for (auto [stride, size] : llvm::zip_equal(taps, shapeOf(getTaps())))
    stride = size == 1 ? Extent(0) : stride;
  Elements result;
  forEachElement<3>(
      shapeOf(*this), {Strided{0, source}, Strided{0, taps}, Strided{getOffset(), time}},
      [&](int64_t line, int64_t filter, int64_t t) {
        double sum = 0;
        for (int64_t tap : llvm::seq(tapCount(*this))) {
          int64_t s = t + tap * getDilation();
          double x = s >= 0 && s < length ? operands[0][line + s * sourceStep].real() : 0;
          if (x != 0 || !getAdjoint())
            sum += x * operands[1][filter + tap * tapStep].real();
        }
        result.emplace_back(sum);
      });
  return result;
}

Value ShortConvOp::pullBack(unsigned operand, Term g) {
  int64_t axis = getAxis();
  Term taps = g.site(getTaps());
  if (operand == 0)
    return g.site
        .make<ShortConvOp>(shapeOf(getSource()), g.element(), g, taps.flip(axis), axis,
                           -getOffset() - reach(*this), getDilation(), /*adjoint=*/true)
        .to(elementOf(getSource()));
  Shape one = resized(taps.shape(), axis, 1);
  Axes summed = without(allAxes(g.rank()), nonUnitAxes(one));
  auto sums = llvm::map_to_vector(shiftsOf(*this, g.site), [&](Term shift) {
    return gradMul(g, shift).sum(summed).reshape(one);
  });
  return concat(sums, axis).to(taps.element());
}

void ShortConvOp::expand() {
  IRRewriter builder(*this);
  OpSite site(builder, getLoc());
  Term total, taps = site(getTaps()).to(elementOf(*this));
  for (auto [number, shift] : llvm::enumerate(shiftsOf(*this, site))) {
    Term tap = taps.slice(getAxis(), int64_t(number), 1).broadcast(shift.shape());
    Term term = getAdjoint() ? gradMul(shift, tap) : shift * tap;
    total = total ? total + term : term;
  }
  builder.replaceOp(*this, total);
}

} // namespace mlir::ssm
