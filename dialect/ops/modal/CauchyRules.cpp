// The rules of cauchy, which is closed under differentiation.

#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {

static SmallVector<Term> cauchy(ArrayRef<Term> v, Value z, Value w, uint64_t power) {
  Term planes = toPlanes(v);
  return fromPlanes(planes.site.infer<CauchyOp>(planes, z, w, power));
}

Term toPlanes(ArrayRef<Term> numbers) {
  SmallVector<Term> parts;
  for (Term number : numbers)
    parts.append({real(number), imag(number)});
  return stack(parts, 0);
}

SmallVector<Term> fromPlanes(Term planes) {
  SmallVector<Term> numbers;
  for (int64_t plane = 0; plane < planes.size(0); plane += 2) {
    Term re = planes.pick(0, plane);
    numbers.push_back(complex(re, planes.pick(0, plane + 1)));
  }
  return numbers;
}

Inferred CauchyOp::infer(Adaptor op) {
  ArrayRef<Extent> v = shapeOf(op.getV()), z = shapeOf(op.getZ()), w = shapeOf(op.getW());
  if (v.size() < 2 || z.empty() || v[0] % 2 != 0 || w != ArrayRef(resized(v, 0, 2)) ||
      z.drop_back() != w.drop_back())
    return {"needs v [2G, ..., N], z [2, ..., L] and w [2, ..., N]"};
  if (int64_t(op.getPower()) < 1)
    return {"needs a positive power"};
  return {resized(z, 0, v[0]), elementOf(op.getV())};
}

Elements CauchyOp::evaluate(Operands operands) {
  int64_t sources = shapeOf(getW()).back(), targets = shapeOf(getZ()).back();
  int64_t sourcePlane = countOf(getW()) / 2, targetPlane = countOf(getZ()) / 2;
  auto at = [&](unsigned operand, int64_t index, int64_t plane) {
    return Scalar(operands[operand][index].real(), operands[operand][index + plane].real());
  };
  Elements result(countOf(*this));
  for (int64_t target : llvm::seq(targetPlane))
    for (int64_t n : llvm::seq(sources)) {
      int64_t source = target / targets * sources + n;
      Scalar distance = at(1, target, targetPlane) - at(2, source, sourcePlane), factor = 1;
      for (uint64_t i = 0; i < getPower(); ++i)
        factor /= distance;
      for (int64_t plane = 0; plane < shapeOf(*this)[0]; plane += 2) {
        Scalar term = at(0, plane * sourcePlane + source, sourcePlane) * factor;
        result[plane * targetPlane + target] += term.real();
        result[(plane + 1) * targetPlane + target] += term.imag();
      }
    }
  return result;
}

/// With S(p) = sum_l conj(g[l]) / (z[l] - w[n])^p, the conjugates of the gradients are S(p) for v,
/// p sum_g v S(p + 1) for w, and -p sum_g conj(g) r(p + 1) for z.
Value CauchyOp::pullBack(unsigned operand, Term g) {
  SmallVector<Term> v = fromPlanes(g.site(getV()));
  auto weights = llvm::map_to_vector(fromPlanes(g), [](Term share) { return conj(share); });
  uint64_t power = getPower();
  double sign = power % 2 ? -1 : 1; // Of (w - z)^p against (z - w)^p.
  if (operand == 0)
    return toPlanes(llvm::map_to_vector(cauchy(weights, getW(), getZ(), power),
                                        [&](Term sum) { return conj(sum) * sign; }));
  bool forZ = operand == 1;
  SmallVector<Term> sums =
      forZ ? cauchy(v, getZ(), getW(), power + 1) : cauchy(weights, getW(), getZ(), power + 1);
  Term total;
  for (auto [factor, sum] : llvm::zip_equal(forZ ? weights : v, sums))
    total = total ? total + factor * sum : factor * sum;
  return toPlanes(conj(total) * (-double(power) * (forZ ? 1 : sign)));
}

} // namespace mlir::ssm
