#include "tools/driver/package/Regions.h"

#include "runtime/core/Failure.h"
#include "tools/driver/support/Formulas.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace ssmc {
namespace {

using Values = Region::Values;

double countOf(const Values &values) {
  double count = 0;
  for (const Interval &range : values)
    count += double(range.most - range.least) + 1;
  return count;
}

std::vector<Interval> hullOf(const Region &region) {
  std::vector<Interval> hull;
  hull.reserve(region.values.size());
  for (const Values &values : region.values)
    hull.push_back({values.front().least, values.back().most});
  return hull;
}

int64_t middleOf(Interval range) { return range.least + (range.most - range.least) / 2; }

/// The lower and the upper half along a size that has several values.
std::array<Region, 2> halves(const Region &region, size_t size) {
  const Values &values = region.values[size];
  const int64_t middle = middleOf({values.front().least, values.back().most});
  std::array<Region, 2> parts{region, region};
  Values &lower = parts[0].values[size], &upper = parts[1].values[size];
  lower.clear();
  upper.clear();
  for (const Interval &range : values) {
    if (range.least <= middle)
      lower.push_back({range.least, std::min(range.most, middle)});
    if (range.most > middle)
      upper.push_back({std::max(range.least, middle + 1), range.most});
  }
  return parts;
}

/// Joins the intervals of all formulas over more and more regions.
class Bounder {
public:
  Bounder(llvm::ArrayRef<Formula> formulas, llvm::ArrayRef<Size> sizes, const std::string &place)
      : formulas(formulas), sizes(sizes), place(place), own(formulas.size()) {}

  /// Intervals are too wide where a size appears twice, as in `length % 64`. So the region is cut
  /// into about this many pieces first.
  void add(const Region &region, size_t pieces) {
    const auto widest = llvm::max_element(
        region.values, [](const Values &a, const Values &b) { return countOf(a) < countOf(b); });
    const bool isPoint = countOf(*widest) == 1;
    if ((pieces <= 1 || isPoint) && evaluateOn(hullOf(region)))
      return join();
    if (isPoint)
      refuse(region.most());
    const auto [lower, upper] = halves(region, widest - region.values.begin());
    add(upper, pieces / 2);
    add(lower, pieces / 2);
  }

  std::vector<Interval> joined;

private:
  bool evaluateOn(llvm::ArrayRef<Interval> box) {
    for (auto [step, interval] : llvm::zip_equal(formulas, own)) {
      const std::optional<Interval> found = intervalOf(step, box, own);
      if (!found)
        return false;
      interval = *found;
    }
    return true;
  }

  void join() {
    if (joined.empty())
      joined = own;
    for (auto [all, one] : llvm::zip_equal(joined, own))
      all = {std::min({all.least, one.least, one.most}), std::max({all.most, one.least, one.most})};
  }

  [[noreturn]] void refuse(llvm::ArrayRef<int64_t> point) const {
    std::vector<Size> there = sizes;
    for (auto [size, value] : llvm::zip_equal(there, point))
      size.value = value;
    throw Failure(place, "a number overflows or is divided by zero at " + sizesText(there),
                  "export the graph with narrower bounds");
  }

  llvm::ArrayRef<Formula> formulas;
  llvm::ArrayRef<Size> sizes;
  const std::string &place;
  std::vector<Interval> own;
};

} // namespace

Region::Region(llvm::ArrayRef<Size> sizes) {
  for (const Size &size : sizes)
    values.push_back({{size.least, size.most}});
}

std::vector<int64_t> Region::least() const {
  std::vector<int64_t> point(values.size());
  llvm::transform(values, point.begin(), [](const Values &own) { return own.front().least; });
  return point;
}

std::vector<int64_t> Region::most() const {
  std::vector<int64_t> point(values.size());
  llvm::transform(values, point.begin(), [](const Values &own) { return own.back().most; });
  return point;
}

double Region::count() const {
  double count = 1;
  for (const Values &own : values)
    count *= countOf(own);
  return count;
}

class Divider::Condition {
public:
  Condition(Divider &divider, llvm::ArrayRef<Formula> formulas, int64_t step,
            llvm::ArrayRef<Size> sizes)
      : divider(divider), formulas(formulas), sizes(sizes), steps(stepsNeededBy(formulas, step)),
        read(sizesReadBy(formulas, step)), intervals(step + 1) {}

  /// Appends the parts of the region to `parts[0]` or, where the condition holds, to `parts[1]`.
  void divide(Region region, std::array<Regions *, 2> parts) {
    std::vector<Interval> hull = hullOf(region);
    if (const std::optional<bool> holds = decide(hull))
      return parts[*holds]->push_back(std::move(region));

    auto open = llvm::filter_to_vector(read, [&](int64_t size) { return !hull[size].isPoint(); });
    const size_t size = *llvm::min_element(open, [&](int64_t a, int64_t b) {
      return countOf(region.values[a]) < countOf(region.values[b]);
    });
    if (open.size() > 1) {
      // Once the sizes with fewer values are fixed, the one with the most is all that is left.
      chargeForCopy(region);
      for (Region &half : halves(region, size))
        divide(std::move(half), parts);
      return;
    }
    std::array<Values, 2> sorted;
    for (const Interval &range : std::exchange(region.values[size], {}))
      sort(hull, size, range, sorted);
    for (auto [values, regions] : llvm::zip_equal(sorted, parts))
      if (!values.empty())
        regions->emplace_back(region).values[size] = std::move(values);
    chargeForCopy(region);
  }

private:
  /// An interval that is kept counts as this many steps, so that the limit also bounds the memory.
  static constexpr size_t costOfCopy = 32;

  void charge(size_t cost) {
    divider.stepsLeft -= int64_t(cost);
    if (divider.stepsLeft < 0)
      throw Failure(divider.place,
                    "it takes too long to find the sizes at which " +
                        formulaText(formulas, sizes, {0, steps.back()}),
                    "export the graph with narrower bounds on the sizes in that condition, or fix "
                    "one of them with --sizes");
  }

  void chargeForCopy(const Region &region) {
    for (const Values &values : region.values)
      charge((values.size() + 4) * costOfCopy);
  }

  /// Whether the condition holds, if that is the same at all these sizes. A step that cannot be
  /// evaluated makes it false.
  std::optional<bool> decide(llvm::ArrayRef<Interval> box) {
    charge(steps.size());
    for (const int64_t step : steps) {
      const std::optional<Interval> found = intervalOf(formulas[step], box, intervals);
      if (!found)
        return llvm::all_of(read, [&](int64_t size) { return box[size].isPoint(); })
                   ? std::optional(false)
                   : std::nullopt;
      intervals[step] = *found;
    }
    const auto [least, most] = intervals.back();
    if (least > 0 || most < 0)
      return true;
    return least == most ? std::optional(false) : std::nullopt;
  }

  /// Sorts a range of the only size that the condition still depends on.
  void sort(std::vector<Interval> &box, size_t size, Interval range,
            std::array<Values, 2> &sorted) {
    box[size] = range;
    const std::optional<bool> holds = decide(box);
    if (!holds) {
      sort(box, size, {range.least, middleOf(range)}, sorted);
      sort(box, size, {middleOf(range) + 1, range.most}, sorted);
    } else if (Values &values = sorted[*holds];
               !values.empty() && values.back().most + 1 == range.least) {
      values.back().most = range.most;
    } else {
      charge(costOfCopy);
      values.push_back(range);
    }
  }

  Divider &divider;
  llvm::ArrayRef<Formula> formulas;
  llvm::ArrayRef<Size> sizes;
  std::vector<int64_t> steps, read;
  std::vector<Interval> intervals;
};

Regions Divider::take(Regions &regions, llvm::ArrayRef<Formula> formulas,
                      llvm::ArrayRef<int64_t> conditions, llvm::ArrayRef<Size> sizes) {
  // Conditions on fewer sizes come first, since they make fewer regions.
  std::multimap<size_t, int64_t> ordered;
  for (const int64_t step : conditions)
    ordered.emplace(sizesReadBy(formulas, step).size(), step);
  Regions held = std::exchange(regions, {});
  for (const int64_t step : llvm::make_second_range(ordered)) {
    Condition condition(*this, formulas, step, sizes);
    for (Region &region : std::exchange(held, {}))
      condition.divide(std::move(region), {&regions, &held});
  }
  return held;
}

std::vector<Interval> intervalsOver(const Regions &regions, llvm::ArrayRef<Formula> formulas,
                                    llvm::ArrayRef<Size> sizes, const std::string &place) {
  constexpr size_t pieces = 256;
  Bounder bounder(formulas, sizes, place);
  for (const Region &region : regions)
    bounder.add(region, pieces / regions.size());
  return std::move(bounder.joined);
}

} // namespace ssmc
