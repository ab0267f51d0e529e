#include "passes/functionalize/Overlaps.h"

namespace mlir::ssm {
namespace {

/// The elements from a port's first to its last.
int64_t spanOf(const Port &port) {
  int64_t span = 1;
  for (auto [size, stride] : llvm::zip_equal(port.shape, port.strides))
    span += (size - 1) * stride;
  return span;
}

/// Where each element of a port lies, in row-major order, counted from `origin` of the storage.
Term placesOf(const Port &port, int64_t origin, OpSite site) {
  Term places = site.iota(spanOf(port), 0);
  places = places + places.likeRuntime(double(port.offset - origin));
  if (!port.shape.empty())
    places = places.strided(0, port.shape, port.strides);
  return places.reshape(countOf(port.shape));
}

} // namespace

bool mayOverlapItself(const Port &port) {
  Axes order = allAxes(int64_t(port.shape.size()));
  llvm::sort(order, [&](int64_t a, int64_t b) { return port.strides[a] < port.strides[b]; });
  int64_t reach = 0;
  for (int64_t axis : order) {
    if (port.shape[axis] > 1 && port.strides[axis] <= reach)
      return true;
    reach += (port.shape[axis] - 1) * port.strides[axis];
  }
  return false;
}

Term afterWrite(Term old, const Port &reader, Term written, const Port &writer) {
  // For each place in the writer's span, one more than the number of its element there, or zero.
  Term numbers = old.site.iota(countOf(written), 0) + 1;
  Term owners = scatter(numbers, placesOf(writer, writer.offset, old.site), 0, spanOf(writer));
  Term owner = gather(owners, placesOf(reader, writer.offset, old.site), 0) - 1;
  Term seen = gather(written.reshape(countOf(written)), owner, 0);
  return select((owner >= 0).reshape(old.shape()), seen.reshape(old.shape()), old);
}

} // namespace mlir::ssm
