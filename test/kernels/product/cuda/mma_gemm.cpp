#include "own_product.h"

#include "product/cuda/mma_gemm.h"

using namespace ssmc;

namespace {

template <int Side>
struct Template {
  template <int Groups>
  static Status run(const auto &...arguments) {
    return cuda::mma_gemm<Groups, Side>(arguments...);
  }
};

} // namespace

int main() {
  using Checks = test::OwnProduct<Template<128>>;
  Checks::check<BFloat, 1, 2>();
  Checks::check<BFloat, 2, 1>();
  Checks::check<Half, 3, 1>();
  Checks::check<BFloat, 3, 2>();
  Checks::check<Half, 4, 2>();
  Checks::check_odd_layouts<BFloat, 2, 1>();
  Checks::check_odd_layouts<Half, 4, 2>();

  using Small = test::OwnProduct<Template<64>>;
  Small::check<BFloat, 1, 2>();
  Small::check<BFloat, 2, 1>();
  Small::check<Half, 2, 2>();
  return test::report();
}
