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
      for (const BufferUse &use : uses.emplace_back(usesOf(launch)))
        if (use.written)
          written.insert(use.buffer);
  }

  /// Gives every launch a cut, if all can agree on the rows of each buffer that the loop writes.
  bool cutInto(Extent rows, Cut first) {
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

  RowShares shares(Extent rows) {
    DenseMap<Value, Extent> divided, shared;
    for (auto [launch, own] : llvm::zip_equal(launches, uses))
      for (const BufferUse &use : own) {
        Extent &bytes = (use.pitch(*launch.getCut(), {1, rows}) ? divided : shared)[use.buffer];
        bytes = larger(bytes, use.stepBytes);
      }
    return {rows, llvm::sum_of(llvm::make_second_range(divided)) / rows,
            llvm::sum_of(llvm::make_second_range(shared))};
  }

  static SmallVector<Cut> cutsAlongOne(Launch launch, Extent rows) {
    return llvm::filter_to_vector(cutsOf(launch, {1, rows}),
                                  [](Cut cut) { return cut.batch == cut.time; });
  }

  SmallVector<Launch> launches;

private:
  /// If it returns true, it has added the pitches of these uses.
  bool agrees(ArrayRef<BufferUse> own, Cut cut, Extent rows,
              DenseMap<Value, Pitch> &pitches) const {
    DenseMap<Value, Pitch> all = pitches;
    for (const BufferUse &use : own)
      if (written.contains(use.buffer)) {
        std::optional<Pitch> pitch = use.pitch(cut, {1, rows});
        if (!pitch || all.try_emplace(use.buffer, *pitch).first->second != *pitch)
          return false;
      }
    pitches = std::move(all);
    return true;
  }

  SmallVector<SmallVector<BufferUse>, 0> uses;
  DenseSet<Value> written;
};

/// Those above one that divide it at all sizes, from the largest down.
Shape divisorsOf(Extent whole) {
  int64_t number = constantFactorOf(whole);
  Shape divisors;
  for (int64_t factor = 1; factor * factor <= number; ++factor)
    if (number % factor == 0)
      divisors.append({factor, number / factor, whole / factor, whole / (number / factor)});
  llvm::erase(divisors, 1);
  llvm::sort(divisors, [](Extent a, Extent b) {
    return std::pair(a.hint(), a.stored()) > std::pair(b.hint(), b.stored());
  });
  divisors.erase(llvm::unique(divisors), divisors.end());
  return divisors;
}

} // namespace

void divideByRows(LoopLaunch loop) {
  RowFinder finder(loop);
  if (finder.launches.empty())
    return;
  // With one row, a cut's `perStep` is its coordinate's extent.
  for (Cut whole : RowFinder::cutsAlongOne(finder.launches.front(), 1))
    for (Extent rows : divisorsOf(whole.perStep))
      if (finder.cutInto(rows, {whole.time, whole.time, whole.perStep / rows})) {
        OpBuilder builder(loop);
        auto divided = LoopByRowsLaunch::create(builder, loop.getLoc(), loop.getCondition(),
                                                loop.getConditionOffset(), nullptr,
                                                finder.shares(rows), loop.getSteps());
        divided.getArguments().takeBody(loop.getArguments());
        return loop.erase();
      }
}

} // namespace mlir::ssm
