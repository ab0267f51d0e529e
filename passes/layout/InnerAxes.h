// A value that is stored along one axis and read along another is transposed in between. Choosing
// each group's innermost axis in turn cannot see that a whole stretch of a model, such as the
// residual stream between two convolutions, had better turn at once. This finds such stretches.
#pragma once

#include "dialect/Ops.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::ssm {

class InnerAxes {
public:
  /// Groups are numbered as they are added. `costs` has the extra bytes that the group moves with
  /// each of its axes innermost, or `barred`.
  void addGroup(int64_t inner, SmallVector<int64_t> costs);
  static constexpr int64_t barred = -1;

  /// The latest group loads or stores `root` at `index`. The root is contiguous along `dimension`,
  /// or if there is none, as the first group that touches it runs.
  void addAccess(Value root, AffineMap index, int64_t bytes, std::optional<int64_t> dimension);

  /// Returns each group's innermost axis, after turning every stretch that then moves fewer bytes.
  Axes improve();

private:
  struct Access {
    size_t group, root;
    Axes axes; ///< For each dimension of the root, the group's axis that steps through it, or -1.
    int64_t bytes;
  };
  struct Root {
    std::optional<int64_t> dimension;
    SmallVector<size_t> accesses;
  };
  struct Node {
    SmallVector<int64_t> costs;
    SmallVector<size_t> accesses;
  };
  /// Some groups, and the axis that each would turn to.
  using Stretch = llvm::MapVector<size_t, int64_t>;

  int64_t dimensionOf(const Root &root) const;
  Stretch stretchFrom(size_t group, int64_t axis) const;
  Stretch bestPartOf(const Stretch &stretch) const;
  int64_t costAround(const Stretch &stretch) const;

  Axes inner;
  std::vector<Node> groups;
  std::vector<Access> accesses;
  std::vector<Root> roots;
  DenseMap<Value, size_t> numbers;
};

} // namespace mlir::ssm
