#include "own_product.h"

#include "product/cuda/hopper_gemm.h"

using namespace ssmc;

namespace {

template <int Columns>
struct Template {
  template <int Groups>
  static Status run(const auto &...arguments) {
    return cuda::hopper_gemm<Groups, Columns>(arguments...);
  }
};

} // namespace

int main() {
  using Checks = test::OwnProduct<Template<128>>;
  Checks::check<BFloat, 1, 2>();
  Checks::check<BFloat, 2, 1>();
  Checks::check<Half, 2, 2>();
  Checks::check_odd_layouts<BFloat, 2, 1>();

  // These have two tiles across, and a sum that goes round the ring and is shared by blocks.
  using Wide = test::OwnProduct<Template<256>>;
  for (int layout = 0; layout < 4; ++layout) {
    Wide::check<BFloat, 1, 2>({1, 72, 264, 40, 1}, layout);
    Wide::check<BFloat, 2, 2>({1, 9, 133, 9, 2}, layout);
    Wide::check<Half, 2, 1>({1, 264, 72, 40, 1}, layout);
  }
  Wide::check<BFloat, 2, 2>({1, 8, 8, 1096, 2}, 0);
  return test::report();
}
