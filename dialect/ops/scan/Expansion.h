// Writes a large value as a sum of products of small ones, through any views and conversions.
//
// A shape is *compact* if it has size one along each axis on which its value does not vary. A
// compact term has such a shape, and stands for its broadcast.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm::expansion {

/// An arrange or a reshape, which also applies to compact shapes and terms.
struct View {
  static View arranging(ArrayRef<Extent> from, ArrayRef<int64_t> axes, ArrayRef<Extent> to);
  static std::optional<View> of(Operation *op);

  bool broadcasts() const { return countOf(from) != countOf(to); }
  /// Only for a view that does not broadcast.
  View inverse() const;
  /// Those of an arrange.
  Axes axes() const;
  Shape operator()(ArrayRef<Extent> compact) const;
  Term operator()(Term compact) const;
  bool operator==(const View &) const = default;

  Shape from, to;
  /// The axes of `from` and of `to` that hold the same elements.
  SmallVector<std::pair<Axes, Axes>, 0> spans;
  bool reshapes;
};

/// The views that take a value into some index space, in the order in which they apply.
struct Path {
  static Path within(ArrayRef<Extent> space);
  Path after(const View &first) const;
  Path then(const Path &next) const;
  Path inverse() const;

  template <class Compact>
  Compact operator()(Compact x) const {
    for (const View &view : views)
      x = view(x);
    return x;
  }
  bool operator==(const Path &) const = default;

  SmallVector<View, 0> views;
};

struct Factor {
  /// A product is multiplied or divided by the value, multiplied by its logarithm, or made zero
  /// unless the value is true or false.
  enum Use { Times, Over, TimesLog, Where, Unless };

  bool isMask() const { return use == Where || use == Unless; }
  bool operator==(const Factor &x) const {
    return value == x.value && use == x.use && path == x.path;
  }

  Value value;
  Path path;
  Use use;
  Shape shape; ///< Compact, in the space that the path leads to.
  Type half;   ///< The half type to which the program rounds this factor or its product, if any.
};

struct Product {
  SmallVector<Factor, 0> factors;
  bool negative = false;
};
using Sum = SmallVector<Product, 0>;

/// exp(terms), or zero wherever all the masks of one of `resets` hold.
struct Exponential {
  Sum terms, resets;
};

/// keyed * rest, where only `keyed` varies along the key axis.
struct Outer {
  Product keyed;
  Sum rest;
};

/// Gathers the terms that have the same factors along the axis `key`, in the order of `sum`. A
/// further factor that they share joins those, if that makes their product no larger.
SmallVector<Outer, 0> groupByKey(const Sum &sum, int64_t key, int64_t rank);

/// Whether some factor varies along `axis`.
bool variesAlong(const Product &product, int64_t axis);

class Expander {
public:
  /// A value that has `large` distinct elements is taken apart wherever that is possible.
  explicit Expander(int64_t large) : large(large) {}

  Factor factor(Value value, const Path &path, Factor::Use use = Factor::Times);
  /// It also parts the factors that vary along the axis `key`, unless that is -1, from the others.
  Sum expand(Value value, const Path &path, int64_t key);
  std::optional<Exponential> asExponential(Value value, const Path &path, int64_t key);

  /// These give compact terms of `rank`, computed in `element`.
  Term build(OpSite site, const Product &product, int64_t rank, Type element);
  Term build(OpSite site, const Sum &sum, int64_t rank, Type element);

  /// Values that are taken apart whatever their size.
  DenseSet<Value> wanted;

private:
  Shape compactShape(Value value);
  Term compacted(Term x, DenseMap<Value, Term> &made);
  std::optional<Sum> expandOp(Operation *op, const Path &path, int64_t key);
  Sum masked(Sum sum, Value condition, const Path &path, Factor::Use use);

  int64_t large;
  int depth = 0;
  DenseMap<Value, Shape> shapes;
};

Sum times(const Sum &a, const Sum &b);

/// `combine` of two compact terms.
Term combined(Term a, Term b, function_ref<Term(Term, Term)> combine);

/// `value` before any conversions between float types.
Value unconverted(Value value);

} // namespace mlir::ssm::expansion
