#include "../harness.h"

#include SSMC_HEADER(shape, transpose)

namespace ssmc::test {
namespace {

template <class T>
void check() {
  for (const Extents e : {Extents{1, 1, 1},
                          {1, 64, 64},
                          {3, 131, 77},
                          {2, 1, 500},
                          {2, 500, 1},
                          {700, 5, 9},
                          {1, 256, 128}}) {
    describe("transpose", {sizeof(T), e.c0, e.c1, e.c2});
    const Tensor<T> x(e);
    x.randomise(1e6);
    check_stores<T, 1>(e, x.values(), 0, [&](const Launch &launch, auto store) {
      return target::transpose<T>(launch, e, Load<T>{x}, store);
    });
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check<float>();
  check<double>();
  check<int64_t>();
  return report();
}
