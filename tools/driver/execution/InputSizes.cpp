#include "tools/driver/execution/InputSizes.h"

#include "runtime/files/TensorFile.h"
#include "tools/driver/support/Files.h"
#include "tools/driver/support/Formulas.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

/// One axis of a tensor in a file, whose length is a formula in the graph.
struct Axis {
  std::string file, tensor;
  size_t index;
  int64_t length;
  Number formula;
  std::vector<int64_t> sizes; ///< Those that the formula reads.
};

std::vector<Axis> axesIn(const std::vector<std::string> &files, const GraphSizes &graph) {
  std::vector<Axis> axes;
  std::set<std::string> seen;
  for (const std::string &path : files) {
    const runtime::TensorFile file(path);
    for (const auto &[name, tensor] : file.tensors()) {
      const auto shape = graph.inputShapes.find(name);
      if (shape == graph.inputShapes.end() || !seen.insert(name).second)
        continue;
      // A complex tensor has one more axis. Any other rank is reported when the tensor is read.
      const size_t rank = shape->second.size();
      const bool isComplex = tensor.shape.size() == rank + 1 && tensor.shape.back() == 2;
      if (tensor.shape.size() != rank && !isComplex)
        continue;
      for (auto [index, number] : llvm::enumerate(shape->second))
        if (number.formula >= 0)
          axes.push_back({path, name, index, tensor.shape[index], number,
                          sizesReadBy(graph.formulas, number.formula)});
    }
  }
  return axes;
}

class Solver {
public:
  Solver(const GraphSizes &graph, const std::map<std::string, int64_t> &given) : graph(graph) {
    for (const Size &size : graph.sizes) {
      const auto found = given.find(size.name);
      values.push_back(found == given.end() ? size.value : found->second);
      origins.emplace_back(found == given.end() ? "" : "--sizes");
    }
  }

  void solve(const std::vector<Axis> &axes) {
    // An axis that is one size itself says the most, so those come first.
    for (const Axis &axis : axes)
      if (graph.formulas[axis.formula.formula].kind == Formula::Kind::Size)
        learnFrom(axis);
    while (llvm::any_of(axes, [&](const Axis &axis) { return learnFrom(axis); })) {
    }
    for (const Axis &axis : axes)
      if (const std::optional<int64_t> length = lengthOf(axis); length != axis.length)
        refuseDisagreement(axis, length);
  }

  void addTo(std::map<std::string, int64_t> &sizes) const {
    for (auto [size, value, origin] : llvm::zip_equal(graph.sizes, values, origins))
      if (!origin.empty())
        sizes[size.name] = value;
  }

private:
  std::optional<int64_t> lengthOf(const Axis &axis) const {
    return valueAt(graph.formulas, axis.formula, values);
  }

  std::string describe(const Axis &axis) const {
    return llvm::formatv("axis {0} of tensor '{1}' has length {2}", axis.index, axis.tensor,
                         axis.length);
  }

  std::string textOf(const Axis &axis) const {
    return formulaText(graph.formulas, graph.sizes, axis.formula);
  }

  /// Finds a size, if the axis depends on just one that is not yet known.
  bool learnFrom(const Axis &axis) {
    const auto isUnknown = [&](int64_t size) { return origins[size].empty(); };
    if (llvm::count_if(axis.sizes, isUnknown) != 1)
      return false;
    const int64_t index = *llvm::find_if(axis.sizes, isUnknown);
    const Size &size = graph.sizes[index];
    constexpr int64_t largest = int64_t{1} << 40;
    if (lengthOf(axis) != axis.length &&
        !search(axis, values[index], size.least, std::min(size.most, largest))) {
      if (!search(axis, values[index], 0, largest))
        throw Failure(axis.file, llvm::formatv("{0}, but {1} is not that at any '{2}'",
                                               describe(axis), textOf(axis), size.name));
      throw Failure(axis.file,
                    llvm::formatv("{0}, which makes the size '{1}' {2}, but that must be {3}",
                                  describe(axis), size.name, values[index], boundsText(size)),
                    "export the graph with wider bounds");
    }
    origins[index] = llvm::formatv("tensor '{0}' in {1}", axis.tensor, axis.file);
    return true;
  }

  /// Bisects for the `value` of one size that gives the axis its length, in which that is monotone.
  bool search(const Axis &axis, int64_t &value, int64_t least, int64_t most) {
    const auto lengthAt = [&](int64_t tried) {
      value = tried;
      return lengthOf(axis).value_or(INT64_MAX);
    };
    const int64_t first = lengthAt(least);
    const bool rises = first <= lengthAt(most);
    while (least < most) {
      const int64_t middle = least + (most - least) / 2, length = lengthAt(middle);
      if (length != axis.length && (length < axis.length) == rises)
        least = middle + 1;
      else
        most = middle;
    }
    return lengthAt(least) == axis.length;
  }

  [[noreturn]] void refuseDisagreement(const Axis &axis, std::optional<int64_t> length) const {
    std::vector<std::string> reasons;
    reasons.reserve(axis.sizes.size());
    for (const int64_t size : axis.sizes)
      reasons.push_back(llvm::formatv(
          "{0} = {1} comes from {2}", graph.sizes[size].name, values[size],
          origins[size].empty() ? "the example, since no input shows it; give it with --sizes"
                                : origins[size]));
    throw Failure(axis.file,
                  llvm::formatv("{0}, but should have {1}{2}", describe(axis), textOf(axis),
                                length ? " = " + std::to_string(*length) : ""),
                  llvm::join(reasons, "\nnote: "));
  }

  const GraphSizes &graph;
  std::vector<int64_t> values;
  std::vector<std::string> origins; ///< What gave each value. Empty while it is the example's.
};

} // namespace

CompileOptions withSizesOfInputs(CompileOptions options, const std::string &graph,
                                 const std::vector<std::string> &files) {
  // A pipe can be read only once.
  if (files.empty() || options.stream > 0 || !fs::is_regular_file(graph))
    return options;
  const GraphSizes sizes = graphSizes(graph);
  if (sizes.sizes.empty())
    return options;
  Solver solver(sizes, options.sizes);
  solver.solve(axesIn(files, sizes));
  solver.addTo(options.sizes);
  return options;
}

} // namespace ssmc
