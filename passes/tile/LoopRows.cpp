// Finds rows of a loop, such as the sequences of a batch, that depend only on themselves. To the
// cuts they are the steps of one sequence.

#include "passes/tile/LoopRows.h"

#include "passes/tile/Cuts.h"

namespace mlir::ssm {
namespace {

class RowFinder {
public:
  explicit RowFinder(LoopLaunch loop) : launches(loop.getBody()->getOps<Launch>()) {
    for (Launch launch : launches)
      for (const Use &use : uses.emplace_back(usesOf(launch)))
        if (use.written)
          written.insert(use.buffer);
  }

  /// Gives every launch a cut, if all can agree on the rows of each buffer that the loop writes.
  bool cutInto(int64_t rows, Cut first) {
    DenseMap<Value, Pitch> pitches;
    SmallVector<Cut> chosen;
    for (auto [launch, own] : llvm::zip_equal(launches, uses)) {
      SmallVector<Cut> cuts = chosen.empty() ? SmallVector<Cut>{first} : cutsAlongOne(launch, rows);
      auto *cut = llvm::find_if(cuts, [&](Cut each) { return agrees(own, each, rows, pitches); });
      if (cut == cuts.end())
        return false;
      chosen.push_back(*cut);
    }
    for (auto [launch, cut] : llvm::zip_equal(launches, chosen))
      launch.setCut(cut);
    return true;
  }

  ssmc::RowShares shares(int64_t rows) {
    DenseMap<Value, int64_t> divided, shared;
    for (auto [launch, own] : llvm::zip_equal(launches, uses))
      for (const Use &use : own) {
        ArrayRef<int64_t> cut = launch.getCutAttr();
        int64_t &bytes =
            (use.pitch({cut[0], cut[1], cut[2]}, {1, rows}) ? divided : shared)[use.buffer];
        bytes = std::max(bytes, use.stepBytes);
      }
    return {rows, llvm::sum_of(llvm::make_second_range(divided)) / rows,
            llvm::sum_of(llvm::make_second_range(shared))};
  }

  static SmallVector<Cut> cutsAlongOne(Launch launch, int64_t rows) {
    return llvm::filter_to_vector(cutsOf(launch, {1, rows}),
                                  [](Cut cut) { return cut.batch == cut.time; });
  }

  SmallVector<Launch> launches;

private:
  /// If it returns true, it has added the pitches of these uses.
  bool agrees(ArrayRef<Use> own, Cut cut, int64_t rows, DenseMap<Value, Pitch> &pitches) const {
    DenseMap<Value, Pitch> all = pitches;
    for (const Use &use : own)
      if (written.contains(use.buffer)) {
        std::optional<Pitch> pitch = use.pitch(cut, {1, rows});
        if (!pitch || all.try_emplace(use.buffer, *pitch).first->second != *pitch)
          return false;
      }
    pitches = std::move(all);
    return true;
  }

  SmallVector<SmallVector<Use>, 0> uses;
  DenseSet<Value> written;
};

/// Those above one, from the largest down.
SmallVector<int64_t> divisorsOf(int64_t number) {
  SmallVector<int64_t> large, small;
  for (int64_t factor = 1; factor * factor <= number; ++factor)
    if (number % factor == 0) {
      large.push_back(number / factor);
      if (factor * factor < number)
        small.push_back(factor);
    }
  large.append(small.rbegin(), small.rend());
  large.pop_back();
  return large;
}

} // namespace

void divideByRows(LoopLaunch loop) {
  RowFinder finder(loop);
  if (finder.launches.empty())
    return;
  // With one row, a cut's `per_step` is its coordinate's extent.
  for (Cut whole : RowFinder::cutsAlongOne(finder.launches.front(), 1))
    for (int64_t rows : divisorsOf(whole.per_step))
      if (finder.cutInto(rows, {whole.time, whole.time, whole.per_step / rows})) {
        OpBuilder builder(loop);
        auto divided = LoopByRowsLaunch::create(builder, loop.getLoc(), loop.getCondition(),
                                                loop.getConditionOffset(), nullptr,
                                                finder.shares(rows), loop.getSteps());
        divided.getArguments().takeBody(loop.getArguments());
        return loop.erase();
      }
}

} // namespace mlir::ssm
