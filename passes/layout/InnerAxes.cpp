// Each group of a stretch either keeps its axis or turns, and a pair of groups pays if they then
// disagree. The best such choice is a minimum cut, as in the expansion moves of image labelling.

#include "passes/layout/InnerAxes.h"

#include "passes/MinCut.h"

namespace mlir::ssm {

void InnerAxes::addGroup(int64_t axis, SmallVector<int64_t> costs) {
  inner.push_back(axis);
  groups.push_back({std::move(costs)});
}

void InnerAxes::addAccess(Value root, AffineMap index, int64_t bytes,
                          std::optional<int64_t> dimension) {
  auto [number, isNew] = numbers.try_emplace(root, roots.size());
  if (isNew)
    roots.push_back({dimension});
  Axes axes = llvm::map_to_vector(positionsOf(index), [](const Strided &position) -> int64_t {
    const auto *step =
        llvm::find_if(position.strides, [](Extent n) { return std::abs(n.hint()) == 1; });
    return step == position.strides.end() ? -1 : step - position.strides.begin();
  });
  roots[number->second].accesses.push_back(accesses.size());
  groups.back().accesses.push_back(accesses.size());
  // A transpose reads and writes.
  accesses.push_back({groups.size() - 1, number->second, axes, 2 * bytes});
}

int64_t InnerAxes::dimensionOf(const Root &root) const {
  const Access &first = accesses[root.accesses.front()];
  return root.dimension.value_or(positionOf(first.axes, inner[first.group]));
}

InnerAxes::Stretch InnerAxes::stretchFrom(size_t group, int64_t axis) const {
  Stretch stretch;
  DenseSet<size_t> crossed;
  auto reach = [&](size_t other, int64_t to) {
    if (to >= 0 && groups[other].costs[to] != barred)
      stretch.insert({other, to});
  };
  reach(group, axis);
  for (size_t next = 0; next < stretch.size(); ++next)
    for (auto [from, along] = stretch.begin()[next]; size_t own : groups[from].accesses)
      if (int64_t dimension = positionOf(accesses[own].axes, along);
          dimension >= 0 && crossed.insert(accesses[own].root).second)
        for (size_t other : roots[accesses[own].root].accesses)
          reach(accesses[other].group, accesses[other].axes[dimension]);
  return stretch;
}

/// A group on the sink's side of the cut turns.
InnerAxes::Stretch InnerAxes::bestPartOf(const Stretch &stretch) const {
  Network network;
  DenseMap<size_t, unsigned> vertices;
  DenseMap<size_t, int64_t> costOfTurning;
  llvm::SetVector<size_t> touched;
  for (auto [group, axis] : stretch) {
    vertices[group] = network.addVertex();
    // The extra byte leaves alone a group that gains nothing.
    costOfTurning[group] = groups[group].costs[axis] - groups[group].costs[inner[group]] + 1;
    for (size_t access : groups[group].accesses)
      touched.insert(accesses[access].root);
  }
  auto wanted = [&](const Access &access, bool turns) {
    const auto *found = turns ? stretch.find(access.group) : stretch.end();
    return positionOf(access.axes, found == stretch.end() ? inner[access.group] : found->second);
  };
  for (size_t number : touched) {
    const Root &root = roots[number];
    const Access &first = accesses[root.accesses.front()];
    // An access that cannot turn pays for its transposed copy, and others may share that.
    llvm::SmallDenseMap<int64_t, size_t> payers;
    for (size_t each : root.accesses)
      if (wanted(accesses[each], false) == wanted(accesses[each], true))
        payers.try_emplace(wanted(accesses[each], false), each);
    for (size_t each : root.accesses) {
      const Access &access = accesses[each];
      if (!root.dimension && access.group == first.group)
        continue;
      auto cost = [&](bool firstTurns, bool turns) {
        int64_t held = root.dimension.value_or(wanted(first, firstTurns));
        int64_t own = wanted(access, turns);
        return own == held || payers.lookup_or(own, each) != each ? 0 : access.bytes;
      };
      costOfTurning[first.group] += cost(true, false) - cost(false, false);
      costOfTurning[access.group] += cost(true, true) - cost(true, false);
      int64_t apart = cost(false, true) + cost(true, false) - cost(false, false) - cost(true, true);
      if (apart > 0) // Both can turn.
        network.addEdge(vertices.at(first.group), vertices.at(access.group), apart);
    }
  }
  for (auto [group, axis] : stretch)
    if (int64_t cost = costOfTurning[group]; cost > 0)
      network.addEdge(Network::source, vertices[group], cost);
    else
      network.addEdge(vertices[group], Network::sink, -cost);
  llvm::BitVector turns = network.cut();
  Stretch part = stretch;
  part.remove_if([&](auto entry) { return !turns[vertices[entry.first]]; });
  return part;
}

/// The cut knows of only some of the transposed copies that groups share. This counts each once.
int64_t InnerAxes::costAround(const Stretch &stretch) const {
  int64_t total = 0;
  DenseSet<size_t> counted;
  for (auto [group, axis] : stretch) {
    total += groups[group].costs[inner[group]];
    for (size_t own : groups[group].accesses) {
      if (!counted.insert(accesses[own].root).second)
        continue;
      const Root &root = roots[accesses[own].root];
      llvm::SmallDenseMap<int64_t, int64_t> copies;
      for (size_t each : root.accesses) {
        const Access &access = accesses[each];
        if (int64_t wanted = positionOf(access.axes, inner[access.group]);
            wanted != dimensionOf(root))
          copies[wanted] = std::max(copies[wanted], access.bytes);
      }
      total += llvm::sum_of(llvm::make_second_range(copies));
    }
  }
  return total;
}

Axes InnerAxes::improve() {
  DenseSet<std::pair<size_t, int64_t>> tried;
  auto tryTurning = [&](size_t group, int64_t axis) {
    if (axis < 0 || tried.contains({group, axis}))
      return;
    Stretch stretch = stretchFrom(group, axis);
    tried.insert_range(stretch);
    Stretch part = bestPartOf(stretch);
    auto exchange = [&] {
      for (auto &[each, to] : part)
        std::swap(inner[each], to);
    };
    int64_t before = costAround(part);
    exchange();
    if (costAround(part) >= before)
      exchange();
  };
  for (const Access &access : accesses)
    if (int64_t dimension = dimensionOf(roots[access.root]);
        dimension >= 0 && access.axes[dimension] != inner[access.group]) {
      tryTurning(access.group, inner[access.group]);
      tryTurning(access.group, access.axes[dimension]);
    }
  return inner;
}

} // namespace mlir::ssm
