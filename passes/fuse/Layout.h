// Chooses the order in which each group runs, and with it the layout of what the group stores.
#pragma once

#include "passes/fuse/Templates.h"

namespace mlir::ssm {

/// Where a node's elements are: in the buffer of `owner`, which is the node itself unless it is a
/// piece of a concat or another name for some memory.
struct Place {
  Value owner;
  Strided position;
};

class Layout {
public:
  Layout(const std::list<Group> &groups, const Pins &pins, const Nodes &nodes, ssmc::Target target);

  ArrayRef<int64_t> orderOf(const Group &group) const { return orders.at(&group); }
  /// Known for arguments and stored nodes.
  std::optional<Place> placeOf(Value node) const;

private:
  SmallVector<Read> readsOf(const Group &group) const;
  Shape wishesOf(const Group &group) const;
  void passWishesBack(const Group &group);
  Shape chooseOrder(const Group &group) const;
  void lay(Value node, Shape order);

  const Pins &pins;
  const Nodes &nodes;
  ssmc::Target target;
  /// For each dimension of a node, how many of its readers need that one to be contiguous.
  DenseMap<Value, Shape> wishes;
  DenseMap<Value, Shape> chosenStrides;
  DenseMap<const Group *, Shape> orders;
};

/// The axis with the smallest stride, among those long enough to fill a vector; -1 if none moves.
int64_t fastestAxis(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides);

/// How many elements an access with these strides touches.
int64_t countTouched(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides);

} // namespace mlir::ssm
