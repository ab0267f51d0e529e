#include "reduction.h"

// At -O3, GCC 12 warns of fold_together's last loop, even if the whole array is initialised.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include SSMC_HEADER(reduction, reduce_rows)
#pragma GCC diagnostic pop

namespace ssmc::test {
namespace {

const std::initializer_list<Extents> shapes = {
    {1, 1, 1},    {37, 1, 1},    {301, 1, 128},  {5, 1, 1000}, {50, 7, 93},  {1, 1, 513},
    {2, 3, 9001}, {1, 20011, 2}, {1, 1, 100003}, {3, 1, 48},   {21, 1, 512}, {9, 2, 32}};

/// Its short rows of whole vectors are folded in registers, and the others as any stage's are.
template <Combine How>
struct LightLoad : Load<float, 2, 2, How> {
  [[maybe_unused]] static constexpr bool light = true;
};

template <Combine How>
struct TinyLoad : Load<float, 2, 1, How> {
  [[maybe_unused]] static constexpr bool light = true, tiny = true;
};

template <Combine How>
void check_side_by_side(Extents e, bool special) {
  describe("reduce_rows side by side", {Index(How), e.c0, e.c1, e.c2, special});
  const Tensor<float> x(e);
  fill_for_reduction<How>(x, special);
  check_stores<float>({e.c0, 1, 1}, reduce(How, x.values(), e.c1 * e.c2, 1),
                      reduction_tolerance<How, float>, [&](const Launch &launch, auto finish) {
                        return target::reduce_rows<float>(launch, e, finish,
                                                          TinyLoad<How>{Load<float, 2, 1, How>{x}});
                      });
}

template <class T, Combine How>
void check_one_phase(Extents e, bool special) {
  describe("reduce_rows", {sizeof(T), Index(How), e.c0, e.c1, e.c2, special});
  const Tensor<T> x(e, 2, 2);
  fill_for_reduction<How>(x, special);
  using Stage = std::conditional_t<std::is_same_v<T, float>, LightLoad<How>, Load<T, 2, 2, How>>;
  check_stores<T, 2, 2>({e.c0, 1, 1}, reduce(How, x.values(), e.c1 * e.c2, 1),
                        reduction_tolerance<How, T>, [&](const Launch &launch, auto finish) {
                          return target::reduce_rows<T>(launch, e, finish,
                                                        Stage{Load<T, 2, 2, How>{x}});
                        });
}

/// The last phase gives nothing, and stores the totals that it was handed.
void check_phases(Extents e) {
  describe("reduce_rows phases", {e.c0, e.c1, e.c2});
  const Softmax softmax(e, e.c1 * e.c2, 1);
  const Tensor<float> &x = softmax.x;
  for (const Threads threads : thread_counts()) {
    const Result<float, 2, 3> finished({e.c0, 1, 1}), seen(e);
    run(threads, [&](const Launch &launch) {
      return target::reduce_rows<float>(launch, e, finished.stage(),
                                        Load<float, 2, 1, Combine::Max>{x}, Exponentials{x},
                                        seen.stage());
    });
    finished.check(softmax.totals, 2e-7);
    seen.check(softmax.spread, 2e-7);
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Extents e : shapes) {
    for (const bool special : {false, true}) {
      check_one_phase<float, Combine::Sum>(e, special);
      check_one_phase<float, Combine::Max>(e, special);
      check_one_phase<double, Combine::Min>(e, special);
    }
    check_one_phase<int64_t, Combine::Max>(e, false);
    check_one_phase<int64_t, Combine::Sum>(e, false);
    check_phases(e);
  }
  check_side_by_side<Combine::Sum>({301, 1, 128}, false);
  check_side_by_side<Combine::Max>({21, 1, 512}, true);
  if (on_cpu)
    check_one_phase<float, Combine::Sum>({1, 1, 1 << 22}, false);
  return report();
}
