// Shows that the emulator can fail: each kernel runs when it is right, and is refused for the right
// reason with one mistake.
#include "../kernels/harness.h"

#include "support/cuda/grid.h"

#include <string_view>

using namespace ssmc;
using namespace ssmc::cuda;

namespace {

enum class Mistake { None, NoBarrier, WarpBarrier, NoWait, Divergence, Misaligned, Outside, Banks };

/// Each thread copies four floats to shared memory, and gives those of a thread in the other warp.
struct Exchange {
  static constexpr int threads = 2 * warp_size, resident = 0, shared_bytes = 2 * threads * 16;
  Mistake mistake;
  const float *from;
  float *to;

  SSMC_INLINE void operator()(Index) const {
    const int mine = thread_index(), other = mine ^ warp_size;
    const int pitch = mistake == Mistake::Banks ? 8 : mistake == Mistake::Outside ? 12 : 4;
    float *const shared = shared_memory<float>();
    copy_async(shared + mine * pitch, from + 4 * mine, 16);
    commit_copies();
    if (mistake != Mistake::NoWait)
      wait_copies<0>();
    if (mistake == Mistake::Divergence && mine == 5)
      return;
    if (mistake == Mistake::WarpBarrier)
      sync_warp();
    else if (mistake != Mistake::NoBarrier)
      sync_block();
    store_as(to + 4 * mine + (mistake == Mistake::Misaligned),
             load_as<Vector<float, 4>>(shared + other * pitch));
  }
};

std::string_view outcome(Mistake mistake) {
  const test::Tensor<float> from({1, 2, 4 * Index(warp_size)}), to(from.extents);
  from.randomise();
  emulator::device().forbid_bank_conflicts = mistake != Mistake::Outside;
  if (const Status status = test::Guarded::on_device(
          [&] { return start(Launch{}, 1, Exchange{mistake, from.on_device(), to.on_device()}); }))
    return status;
  for (Index i = 0; i < to.size; ++i)
    if (to.data()[i] != from.data()[i ^ to.extents.c2])
      return "wrong values";
  return "right values";
}

void check(Mistake mistake, const char *wanted) {
  test::describe("mistake", {Index(mistake)});
  test::expect(outcome(mistake).starts_with(wanted), wanted);
}

} // namespace

int main() {
  check(Mistake::NoBarrier, "shared memory race");
  check(Mistake::WarpBarrier, "shared memory race");
  check(Mistake::NoWait, "wrong values");
  check(Mistake::Divergence, "divergence");
  check(Mistake::Misaligned, "misaligned");
  check(Mistake::Outside, "shared memory access out of bounds");
  check(Mistake::Banks, "shared memory bank conflict");
  check(Mistake::None, "right values");
  return test::report();
}
