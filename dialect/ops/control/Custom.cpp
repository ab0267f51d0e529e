#include "dialect/ops/control/Custom.h"

namespace mlir::ssm {

SmallVector<Term>
withBackward(const SmallVector<Term> &values, const SmallVector<Term> &inputs,
             function_ref<SmallVector<Term>(const SmallVector<Term> &, const SmallVector<Term> &)>
                 backward) {
  OpSite site = values[0].site;
  auto plain = [](const SmallVector<Term> &terms) { return llvm::to_vector_of<Value>(terms); };
  SmallVector<Value> given = plain(values);
  auto op = CustomOp::create(*site.builder, site.location, ValueRange(given).getTypes(), given,
                             plain(inputs), uint64_t(-1), StringAttr());
  OpBuilder::InsertionGuard guard(*site.builder);
  Block *body = site.builder->createBlock(&op.getBackward());
  std::array<SmallVector<Term>, 2> arguments;
  for (SmallVector<Term> &some : arguments)
    for (Value value : given)
      some.push_back(site(body->addArgument(value.getType(), site.location)));
  GradientsOp::create(*site.builder, site.location, plain(backward(arguments[0], arguments[1])));
  return llvm::map_to_vector(op.getResults(), [&](Value result) { return site(result); });
}

} // namespace mlir::ssm
