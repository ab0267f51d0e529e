// Interprets a mask's formula on ranges. A value is a list of cases: for each range of the distance
// from key to query, a linear function of their positions with an uncertain constant.

#include "dialect/ops/attention/Band.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {
namespace {

/// A score with this bias has a weight of exactly zero beside one that is not masked.
constexpr double hidingBias = -1e9;
constexpr size_t mostCases = 64;

/// Where the distance lies in `band`, the value may be perQuery * query + perKey * key + [low,
/// high].
struct Case {
  Band band;
  double low = -INFINITY, high = INFINITY, perQuery = 0, perKey = 0;

  static Case constant(Band band, double number) { return {band, number, number}; }
  bool isFlat() const { return perQuery == 0 && perKey == 0; }
  bool isConstant() const { return isFlat() && low == high; }
  bool hides() const { return isFlat() && high <= hidingBias; }
};
using Cases = SmallVector<Case, 2>;

Band within(Band a, Band b) { return {std::max(a.least, b.least), std::min(a.most, b.most)}; }
Band around(Band a, Band b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

Case scaled(Case x, double factor) {
  if (factor == 0 || !std::isfinite(factor))
    return x.isConstant() && !std::isnan(x.low * factor) ? Case::constant(x.band, x.low * factor)
                                                         : Case{x.band};
  auto [low, high] = std::minmax({x.low * factor, x.high * factor});
  return {x.band, low, high, x.perQuery * factor, x.perKey * factor};
}

Case sum(Case a, Case b) {
  if (a.hides() || b.hides())
    return {a.band, -INFINITY, hidingBias};
  return {a.band, a.low + b.low, a.high + b.high, a.perQuery + b.perQuery, a.perKey + b.perKey};
}

Case difference(Case a, Case b) {
  return {a.band, a.low - b.high, a.high - b.low, a.perQuery - b.perQuery, a.perKey - b.perKey};
}

/// The distances at which `x` may be negative or, unless `strictly`, zero.
Band whereBelowZero(Case x, bool strictly) {
  if (x.perQuery != -x.perKey || std::isnan(x.low))
    return x.band;
  if (x.perQuery == 0)
    return (strictly ? x.low < 0 : x.low <= 0) ? x.band : Band{INFINITY, -INFINITY};
  double edge = -x.low / std::abs(x.perQuery);
  edge = strictly ? std::ceil(edge) - 1 : std::floor(edge);
  return within(x.band, x.perQuery > 0 ? Band{-INFINITY, edge} : Band{-edge, INFINITY});
}

Cases isBelowZero(Case x, bool strictly) {
  return {Case::constant(whereBelowZero(x, strictly), 1),
          Case::constant(whereBelowZero(scaled(x, -1), !strictly), 0)};
}

Cases isZeroCases(Case x) {
  Band band = within(whereBelowZero(x, false), whereBelowZero(scaled(x, -1), false));
  return {Case::constant(band, 1), Case::constant(whereBelowZero(x, true), 0),
          Case::constant(whereBelowZero(scaled(x, -1), true), 0)};
}

/// The cases of a bitwise op on truth values.
Cases logic(Case a, Case b, function_ref<bool(bool, bool)> meaning) {
  Cases all;
  for (int x : {0, 1})
    for (int y : {0, 1})
      if (a.low <= x && x <= a.high && b.low <= y && y <= b.high)
        all.push_back(Case::constant(a.band, meaning(x, y)));
  return all;
}

/// The cases of a pointwise op whose operands are these, all with one band.
Cases applied(Operation *op, ArrayRef<Case> x) {
  Band band = x[0].band;
  Type element = elementOf(op->getResult(0));
  bool isTruth = element.isInteger(1);
  Case unknown = isTruth ? Case{band, 0, 1} : Case{band};
  auto bitwise = [&](auto meaning) {
    return isTruth ? logic(x[0], x[1], meaning) : Cases{unknown};
  };
  return TypeSwitch<Operation *, Cases>(op)
      .Case([&](AddOp) { return isTruth ? bitwise(std::bit_or()) : Cases{sum(x[0], x[1])}; })
      .Case([&](SubOp) { return Cases{difference(x[0], x[1])}; })
      .Case([&](NegOp) { return Cases{scaled(x[0], -1)}; })
      .Case([&](MulOp) {
        bool side = x[1].isConstant();
        return Cases{x[side].isConstant() ? scaled(x[!side], x[side].low) : unknown};
      })
      .Case([&](QuotientOp) {
        if (!x[1].isConstant() || x[1].low == 0)
          return Cases{unknown};
        return Cases{sum(scaled(x[0], 1 / x[1].low), {band, -1, 1})};
      })
      .Case([&](AbsOp) {
        Cases both{x[0], scaled(x[0], -1)};
        for (Case &each : both)
          each.band = whereBelowZero(scaled(each, -1), false);
        return both;
      })
      .Case([&](LessOp) { return isBelowZero(difference(x[0], x[1]), true); })
      .Case([&](LessEqualOp) { return isBelowZero(difference(x[0], x[1]), false); })
      .Case([&](EqualOp) { return isZeroCases(difference(x[0], x[1])); })
      .Case([&](AndOp) { return bitwise(std::bit_and()); })
      .Case([&](OrOp) { return bitwise(std::bit_or()); })
      .Case([&](XorOp) { return bitwise(std::bit_xor()); })
      .Case([&](MinimumOp) {
        return x[0].hides() ? Cases{x[0]} : x[1].hides() ? Cases{x[1]} : Cases(x);
      })
      .Case([&](SelectOp) {
        return x[0].isConstant() ? Cases{x[x[0].low != 0 ? 1 : 2]} : Cases{x[1], x[2]};
      })
      .Case([&](ConvertOp) {
        if (isTruth)
          return Cases{x[0].isConstant() ? Case::constant(band, x[0].low != 0) : unknown};
        bool truncates = !isInexact(element) && isInexact(elementOf(op->getOperand(0)));
        return Cases{truncates ? sum(x[0], {band, -1, 1}) : x[0]};
      })
      .Case([&](CopyOp) { return Cases(x); })
      .Default({unknown});
}

/// Adds a case unless it is impossible, and joins it to one with the same value.
void include(Cases &cases, const Case &x) {
  auto valueOf = [](const Case &c) { return std::tie(c.low, c.high, c.perQuery, c.perKey); };
  if (x.band.least > x.band.most)
    return;
  auto *same = llvm::find_if(cases, [&](const Case &other) {
    // Joining across a gap would lose that gap.
    return valueOf(other) == valueOf(x) && other.band.least <= x.band.most + 1 &&
           x.band.least <= other.band.most + 1;
  });
  if (same == cases.end())
    cases.push_back(x);
  else
    same->band = around(same->band, x.band);
}

class Interpreter {
public:
  /// Element i along `queries` is at position i + queryStart, and likewise for keys. An axis of -1
  /// is one that the value lacks.
  struct View {
    int64_t queries, keys, queryStart = 0, keyStart = 0;
  };

  Cases of(Value value, View view) {
    auto key = std::tuple(value, view.queries, view.keys, view.queryStart, view.keyStart);
    if (auto found = known.find(key); found != known.end())
      return found->second;
    Cases cases = compute(value, view);
    return known[key] = cases.size() > mostCases ? Cases{Case()} : cases;
  }

private:
  Cases compute(Value value, View view) {
    Operation *op = value.getDefiningOp();
    if (std::optional<Scalar> number = constantOf(value))
      return {Case::constant({}, number->real())};
    if (isa_and_present<IotaOp>(op) && (view.queries == 0 || view.keys == 0)) {
      auto start = double(view.queries == 0 ? view.queryStart : view.keyStart);
      return {{{}, start, start, double(view.queries == 0), double(view.keys == 0)}};
    }
    if (isa_and_present<Pointwise>(op)) {
      Cases all;
      combine(op, view, {}, {}, all);
      return all;
    }
    if (auto slice = dyn_cast_if_present<SliceOp>(op); slice && slice.stride() == 1) {
      view.queryStart += slice.getAxis() == view.queries ? int64_t(slice.first()) : 0;
      view.keyStart += slice.getAxis() == view.keys ? int64_t(slice.first()) : 0;
      return of(slice.getSource(), view);
    }
    if (!isa_and_present<Reindexing>(op))
      return {Case()};
    for (int64_t *axis : {&view.queries, &view.keys}) {
      FailureOr<Axes> axes = *axis < 0 ? Axes{-1} : cast<Stepwise>(op).operandTimeAxes(*axis);
      if (failed(axes))
        return {Case()};
      *axis = (*axes)[0];
    }
    return of(op->getOperand(0), view);
  }

  /// Adds the results for each choice of cases of the operands after those that are `chosen`.
  void combine(Operation *op, View view, Cases chosen, Band band, Cases &all) {
    if (chosen.size() == op->getNumOperands()) {
      for (Case &each : chosen)
        each.band = band;
      for (const Case &each : applied(op, chosen))
        include(all, each);
      return;
    }
    for (const Case &each : of(op->getOperand(chosen.size()), view))
      if (Band both = within(band, each.band); both.least <= both.most) {
        chosen.push_back(each);
        combine(op, view, chosen, both, all);
        chosen.pop_back();
      }
  }

  DenseMap<std::tuple<Value, int64_t, int64_t, int64_t, int64_t>, Cases> known;
};

} // namespace

Band bandOf(Value bias) {
  Band band{INFINITY, -INFINITY};
  for (const Case &each : Interpreter().of(bias, {2, 3}))
    if (!each.hides())
      band = around(band, each.band);
  return band;
}

} // namespace mlir::ssm
