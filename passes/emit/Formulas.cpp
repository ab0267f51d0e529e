#include "passes/emit/Formulas.h"

#include "llvm/ADT/BitVector.h"

namespace mlir::ssm {

ssmc::Sized<int64_t> sized(Extent number) {
  return {number.hint(),
          number.isSymbolic() ? int64_t(SymbolicSizes::current()->stepOf(number)) : -1};
}

std::vector<ssmc::Sized<int64_t>> sized(ArrayRef<Extent> numbers) {
  auto all = llvm::map_range(numbers, [](Extent number) { return sized(number); });
  return {all.begin(), all.end()};
}

std::vector<ssmc::Formula> extractFormulas(const SymbolicSizes &sizes, ArrayRef<int64_t *> first,
                                           ArrayRef<int64_t *> others) {
  ArrayRef<ssmc::Formula> steps = sizes.steps();
  auto operandsOf = [](ssmc::Formula &step) {
    SmallVector<int64_t *, 2> operands{&step.a, &step.b};
    operands.truncate(step.operandCount());
    return operands;
  };
  std::vector<ssmc::Formula> kept;
  std::vector<int64_t> places(steps.size(), -1);
  for (ArrayRef<int64_t *> uses : {first, others}) {
    llvm::BitVector needed(steps.size());
    for (const int64_t *use : uses)
      if (*use >= 0)
        needed.set(*use);
    for (int number = needed.find_last(); number >= 0; number = needed.find_prev(number))
      for (ssmc::Formula step = steps[number]; int64_t *operand : operandsOf(step))
        needed.set(*operand);
    for (unsigned number : needed.set_bits())
      if (places[number] < 0) {
        places[number] = int64_t(kept.size());
        for (int64_t *operand : operandsOf(kept.emplace_back(steps[number])))
          *operand = places[*operand];
      }
    for (int64_t *use : uses)
      *use = *use < 0 ? *use : places[*use];
  }
  return kept;
}

void addFormulas(ssmc::Program &program, SymbolicSizes &sizes) {
  SmallVector<int64_t *> uses;
  forEachNumber(program, [&](auto &number) { uses.push_back(&number.formula); });
  program.conditions = sizes.conditions();
  program.formulas =
      extractFormulas(sizes, llvm::to_vector(llvm::make_pointer_range(program.conditions)), uses);
}

} // namespace mlir::ssm
