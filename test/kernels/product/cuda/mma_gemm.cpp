#include "own_product.h"

#include "product/cuda/mma_gemm.h"

using namespace ssmc;

namespace {

struct Template {
  template <int Groups>
  static Status run(const auto &...arguments) {
    return cuda::mma_gemm<Groups>(arguments...);
  }
};

} // namespace

int main() {
  using Checks = test::OwnProduct<Template>;
  Checks::check<BFloat, 1, 2>();
  Checks::check<BFloat, 2, 1>();
  Checks::check<Half, 3, 1>();
  Checks::check<BFloat, 3, 2>();
  Checks::check<Half, 4, 2>();
  Checks::check_odd_layouts<BFloat, 2, 1>();
  Checks::check_odd_layouts<Half, 4, 2>();
  return test::report();
}
