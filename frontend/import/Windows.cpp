// ATen ops over sliding windows: convolutions and pooling, along any number of spatial axes.

#include "dialect/ops/conv/Windows.h"
#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

constexpr int64_t mostUnrolled = 9;

/// How windows slide along one axis.
struct Sliding {
  Extent taps, stride, padding, dilation, count;

  /// The padded elements that the windows reach.
  Extent reach() const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  Term padded(Term x, int64_t axis, Scalar fill = 0) const {
    return x.pad(axis, padding, reach() - padding - x.size(axis), fill);
  }
  /// Replaces `axis` by two: the tap, then the window.
  Term windowsOfPadded(Term x, int64_t axis) const {
    return x.strided(axis, {taps, count}, {dilation, stride});
  }
  Term windows(Term x, int64_t axis) const { return windowsOfPadded(padded(x, axis), axis); }
  /// The adjoint of `windows`, for an axis of this size.
  Term addedUp(Term x, int64_t axis, Extent size) const {
    return overlapAdd(x, axis, {dilation, stride}, 0, std::max(reach(), padding + size))
        .slice(axis, padding, size);
  }
};

/// An argument with one number for each of `axes` spatial axes, or one for all.
Extent setting(const Node &n, StringRef key, int64_t axis, int64_t axes, int64_t lowest) {
  Shape values = n.arg(key).extents();
  n.require(values.size() == 1 || int64_t(values.size()) == axes, "a " + key + " per axis");
  return n.bounded(values[values.size() == 1 ? 0 : axis], lowest);
}

Sliding checked(const Node &n, Sliding sliding) {
  n.require(double(sliding.count.hint()) * double(sliding.stride.hint()) +
                    double(sliding.taps.hint()) * double(sliding.dilation.hint()) <
                0x1p40,
            "windows that span at most 2^40 elements");
  return sliding;
}

/// With one input channel a group and few taps, a convolution is a sum of shifted products, which
/// fuses with its neighbours. `x` is [batch, group, 1, spatial...].
Term sumOfShifts(Term x, Term weight, ArrayRef<Sliding> slidings, ArrayRef<Extent> shape) {
  if (const Sliding &only = slidings[0]; slidings.size() == 1 && only.stride == 1 &&
                                         only.taps > 1 && weight.size(1) == 1 &&
                                         isa<FloatType>(x.element()))
    return x.site
        .make<ShortConvOp>(
            without(shape, 2), accumulatorType(x.element()), x.reshape(without(x.shape(), 2)),
            weight.reshape({1, shape[1], only.taps}), 2, -only.padding, only.dilation)
        .reshape(shape);
  for (auto [i, sliding] : llvm::enumerate(slidings))
    x = sliding.padded(x, int64_t(i) + 3);
  SmallVector<Term> shifts{x};
  for (auto [i, sliding] : llvm::enumerate(slidings))
    for (Term shift : std::exchange(shifts, {}))
      for (int64_t tap : llvm::seq<int64_t>(sliding.taps))
        shifts.push_back(
            shift.slice(int64_t(i) + 3, tap * sliding.dilation, sliding.count, sliding.stride));
  int64_t rank = x.rank();
  weight = weight.merge(2, weight.rank() - 2);
  Term y;
  for (auto [tap, shift] : llvm::enumerate(shifts)) {
    Term term = contract(shift, resized(allAxes(rank), 2, rank), weight.pick(2, int64_t(tap)),
                         {1, 2}, shape);
    y = y ? y + term : term;
  }
  return y;
}

/// Contracts the windows of `x`, [batch, group, input, spatial...], with the weight,
/// [group, output, input, taps...].
Term convolve(Term x, Term weight, ArrayRef<Sliding> slidings, ArrayRef<Extent> shape) {
  if (numberOrMost(countOf(weight.shape().drop_front(2))) <= mostUnrolled && weight.size(2) == 1)
    return sumOfShifts(x, weight, slidings, shape);
  int64_t rank = x.rank();
  Axes xLabels{0, 1, rank}, weightLabels{1, 2, rank};
  for (auto [i, sliding] : llvm::enumerate(slidings)) {
    x = sliding.padded(x, int64_t(i) + 3);
    xLabels.append({rank + 1 + int64_t(i), 3 + int64_t(i)});
    weightLabels.push_back(rank + 1 + int64_t(i));
  }
  for (auto [i, sliding] : llvm::enumerate(slidings))
    x = x.strided(3 + 2 * int64_t(i), {sliding.taps, sliding.count},
                  {sliding.dilation, sliding.stride});
  return contract(x, xLabels, weight, weightLabels, shape);
}

/// The transposed convolution. Its weight is [group, input, output, taps...].
Term convolveTransposed(Term x, Term weight, ArrayRef<Sliding> slidings, ArrayRef<Extent> shape) {
  auto rank = int64_t(3 + 2 * slidings.size());
  Shape columns(shape.take_front(3));
  Axes xLabels{0, 1, rank}, weightLabels{1, rank, 2};
  for (const Sliding &sliding : slidings) {
    weightLabels.push_back(int64_t(columns.size()));
    xLabels.push_back(int64_t(columns.size()) + 1);
    columns.append({sliding.taps, sliding.count});
  }
  Term y = contract(x, xLabels, weight, weightLabels, columns);
  for (auto [i, sliding] : llvm::enumerate(slidings))
    y = sliding.addedUp(y, int64_t(i) + 3, shape[i + 3]);
  return y;
}

/// Whether the plain forms above are better than `ssm.conv`, or the only ones. `weight` is
/// [outputs, inputs, taps...], or for a transposed convolution the other way round.
bool staysPlain(const Node &n, Term weight, int64_t groups, ArrayRef<Sliding> slidings) {
  constexpr int64_t fewChannels = 4;
  // In a loop, products are what can be batched over the steps.
  if (slidings.size() > 3 || !isa<FloatType>(weight.element()) || n.scope.step)
    return true;
  if (llvm::any_of(weight.shape(),
                   std::mem_fn(&Extent::isSymbolic))) // The kernels would fix that size.
    return true;
  auto unstrided = [](const Sliding &sliding) { return sliding.stride == 1; };
  auto unpadded = [](const Sliding &sliding) { return sliding.padding == 0; };
  int64_t taps = countOf(weight.shape().drop_front(2));
  if (taps == 1 && llvm::all_of(slidings, unstrided) && llvm::all_of(slidings, unpadded))
    return true;
  if (n.flag("transposed")) {
    // cuDNN cannot add places that no window would start at.
    for (auto [i, sliding] : llvm::enumerate(slidings))
      if (n.result().shape[i + 2] + 2 * sliding.padding - sliding.reach() >= sliding.stride)
        return true;
    return false;
  }
  // The CPU's kernel fills its vectors with channels, where shifted products take any axis.
  bool isShortDepthwise = slidings.size() == 1 && unstrided(slidings[0]) && groups > 1;
  return taps <= mostUnrolled && weight.size(1) == 1 &&
         (isShortDepthwise || weight.size(0) < fewChannels);
}

Term asOneOp(const Node &n, Term x, Term weight, ArrayRef<Sliding> slidings,
             ArrayRef<Extent> shape) {
  WindowFactors factors{x, x, weight};
  for (const Sliding &sliding : slidings) {
    factors.strides.push_back(sliding.stride);
    factors.padding.push_back(sliding.padding);
    factors.dilations.push_back(sliding.dilation);
  }
  factors.tf32 = n.json.flagOr("tf32");
  return slideWindows(n.site, n.flag("transposed") ? ConvResult::Input : ConvResult::Output, shape,
                      factors);
}

/// A convolution along three axes is one along the last two, with the first axis' windows in the
/// batch and its taps among the channels.
Term asOneOpOnSlices(const Node &n, Term x, Term weight, ArrayRef<Sliding> slidings,
                     ArrayRef<Extent> shape) {
  const Sliding &first = slidings[0];
  Shape slices{shape[0], first.count, shape[1], shape[3], shape[4]};
  auto onSlices = [&](Term input, Extent channels) {
    return asOneOp(n, input.merge(0, 2), weight.merge(1, 2), slidings.drop_front(),
                   {shape[0] * first.count, channels, shape[3], shape[4]});
  };
  if (!n.flag("transposed"))
    return onSlices(first.windows(x, 2).moveAxis(3, 1).merge(2, 2), shape[1])
        .reshape(slices)
        .moveAxis(1, 2);
  Term taps =
      onSlices(x.moveAxis(2, 1), shape[1] * first.taps).reshape(replaced(slices, 3, 0, first.taps));
  return first.addedUp(taps.moveAxis(1, 3), 2, shape[2]);
}

Results convolution(const Node &n) {
  Shape shape = n.result().shape;
  auto rank = int64_t(shape.size());
  n.require(rank >= 3, "a batch, channels and a spatial axis");
  Term x = n.tensorOfRank("input", rank, rank), weight = n.tensorOfRank("weight", rank, rank);
  bool transposed = n.arg("transposed").flag();
  int64_t groups = n.bounded(n.arg("groups").integer());
  auto [whole, shared] =
      transposed ? std::pair(x.size(1), shape[1]) : std::pair(shape[1], x.size(1));
  n.require(weight.size(0) == whole && whole % groups == 0 && weight.size(1) * groups == shared &&
                x.size(0) == shape[0] && x.element() == weight.element(),
            "an input and a weight of one dtype, whose channels match the groups and the result");

  SmallVector<Sliding> slidings;
  for (int64_t i : llvm::seq(rank - 2))
    slidings.push_back(
        checked(n, {weight.size(i + 2), setting(n, "stride", i, rank - 2, 1),
                    setting(n, "padding", i, rank - 2, 0), setting(n, "dilation", i, rank - 2, 1),
                    transposed ? x.size(i + 2) : shape[i + 2]}));
  Term y = staysPlain(n, weight, groups, slidings)
               ? (transposed ? convolveTransposed
                             : convolve)(x.split(1, {groups, x.size(1) / groups}),
                                         weight.split(0, {groups, whole / groups}), slidings,
                                         replaced(shape, 1, 1, {groups, shape[1] / groups}))
               : (rank == 5 ? asOneOpOnSlices : asOneOp)(n, x, weight, slidings, shape);
  y = y.reshape(shape).to(n.arithmetic());
  return n.has("bias") ? y + n.operand("bias", y.element(), shape[1]).arrange(1, shape) : y;
}

/// The windows of a pooling op over the last `axes` axes of its operand.
class Pooling {
public:
  Pooling(const Node &n, int64_t axes) : n(n), axes(axes), shape(n.result().shape) {
    x = n.tensorOfRank("self", std::max<int64_t>(axes, shape.size()), int64_t(shape.size()));
    x = x.to(n.arithmetic());
  }

  /// `y`, whose last axes are as those of the operand, with each replaced by a tap and a window.
  /// Taps that lie outside it, or outside a window that is shorter than others, hold `fill`.
  Term windows(Term y, Scalar fill) const {
    bool slides = n.has("kernel_size");
    // Padding an axis after taking another's windows would copy those.
    for (int64_t i : llvm::seq(slides ? axes : 0))
      y = sliding(i).padded(y, y.rank() - axes + i, fill);
    for (int64_t i : llvm::seq(axes)) {
      int64_t axis = y.rank() - axes + i;
      y = slides ? sliding(i).windowsOfPadded(y, axis) : adaptive(y, axis, i, fill);
    }
    return y;
  }

  /// Each tap of `windows` by itself, if there are only a few.
  SmallVector<Term> eachTap(Term windows) const {
    Axes taps = tapsOf(windows);
    if (axes == 1 || numberOrMost(countOf(picked(windows.shape(), taps))) > mostUnrolled)
      return {};
    SmallVector<Term> each{windows};
    for (auto [dropped, axis] : llvm::enumerate(taps))
      for (Term part : std::exchange(each, {}))
        for (int64_t tap : llvm::seq<int64_t>(windows.size(axis)))
          each.push_back(part.pick(axis - int64_t(dropped), tap));
    return each;
  }

  Axes tapsOf(Term windows) const {
    return llvm::map_to_vector(allAxes(axes),
                               [&](int64_t i) { return windows.rank() - 2 * (axes - i); });
  }

  Sliding sliding(int64_t i) const {
    StringRef stride = n.arg("stride").items().empty() ? "kernel_size" : "stride";
    return checked(n,
                   {setting(n, "kernel_size", i, axes, 1), setting(n, stride, i, axes, 1),
                    setting(n, "padding", i, axes, 0),
                    n.has("dilation") ? setting(n, "dilation", i, axes, 1) : Extent(1), count(i)});
  }

  Extent count(int64_t i) const { return shape[shape.size() - axes + i]; }

  Term x;

private:
  /// Window j is [floor(j size / count), ceil((j + 1) size / count)).
  Term adaptive(Term y, int64_t axis, int64_t i, Scalar fill) const {
    Extent size = y.size(axis), windows = count(i), taps = size / windows;
    if (size % windows == 0)
      return y.strided(axis, {taps, windows}, {1, taps});
    Shape space{taps + 2, windows};
    Term scaled = y.site.iota(space, 1);
    scaled = scaled * scaled.likeRuntime(size);
    Term parts = scaled.likeRuntime(windows);
    Term place = apply<QuotientOp>(scaled, parts) + y.site.iota(space, 0);
    Term inside = place * parts < scaled + scaled.likeRuntime(size);
    Term taken = gather(y, place.merge(0, 2), axis).split(axis, space);
    return select(inside.arrange({axis, axis + 1}, taken.shape()), taken, taken.like(fill));
  }

  const Node &n;
  int64_t axes;
  Shape shape;
};

template <int SpatialAxes>
Results averagePool(const Node &n) {
  Pooling pool(n, SpatialAxes);
  auto total = [&](Term y) {
    Term windows = pool.windows(y, 0);
    return windows.sum(pool.tapsOf(windows));
  };
  Term sum = total(pool.x);
  auto over = [&](Term count) { // Integers are rounded toward zero.
    return isInexact(sum.element()) ? sum / count : apply<QuotientOp>(sum, count);
  };
  if (n.has("divisor_override"))
    return over(sum.like(n.real("divisor_override")));
  Term counts = n.site.constant(pool.x.shape().take_back(SpatialAxes), sum.element(), 1);
  if (!n.flag("count_include_pad"))
    return over(total(counts).broadcast(sum.shape()));
  if (!n.flag("ceil_mode")) {
    Extent taps = 1;
    for (int64_t i : llvm::seq<int64_t>(SpatialAxes))
      taps *= pool.sliding(i).taps;
    return over(sum.likeRuntime(taps));
  }
  // The divisor counts the padding, but not the further elements that `ceil_mode` adds.
  Shape shape(sum.shape().take_back(SpatialAxes));
  counts = n.site.constant(shape, sum.element(), 1);
  for (int64_t i : llvm::seq<int64_t>(SpatialAxes)) {
    Sliding sliding = pool.sliding(i);
    Term start = n.site.iota(shape, i).to(sum.element()) * counts.likeRuntime(sliding.stride);
    Term end = start.likeRuntime(pool.x.size(i - SpatialAxes) + 2 * sliding.padding);
    counts = counts * minimum(end - start, counts.likeRuntime(sliding.taps));
  }
  return over(counts.broadcast(sum.shape()));
}

/// The first largest element of a window wins, or its last NaN, and only that gets a gradient.
template <int SpatialAxes>
Results maxPool(const Node &n) {
  Pooling pool(n, SpatialAxes);
  Term x = pool.x;
  Type key = isInexact(x.element()) ? x.element() : n.site.builder->getF64Type();
  Term windows = pool.windows(detach(x).to(key), -INFINITY);
  Axes taps = pool.tapsOf(windows);
  ArrayRef<Extent> image = x.shape().take_back(SpatialAxes);
  // Narrow indices are what backward then saves.
  bool isNarrow = canAssumeLess(countOf(image), INT32_MAX);
  double nowhere = isNarrow ? INT32_MAX : 0x1p40;
  Term counted = n.site.iota(countOf(image), 0);
  Term places = pool.windows(
      counted.to(n.site.builder->getIntegerType(isNarrow ? 32 : 64)).reshape(image), nowhere);
  // The least of these wins, so a NaN's place is mirrored below zero.
  auto placeIfLargest = [&](Term value, Term largest, Term place) {
    place = n.broadcast(place, value.shape());
    return select(isNan(value), -place - 1, select(equal(value, largest), place, nowhere));
  };
  Term index;
  // A few taps are one pointwise kernel, where a reduction would spend its time on starting.
  if (SmallVector<Term> values = pool.eachTap(windows); !values.empty()) {
    Term largest = values[0];
    for (Term value : llvm::drop_begin(values))
      largest = maximum(largest, value);
    for (auto [value, place] : llvm::zip_equal(values, pool.eachTap(places))) {
      Term own = placeIfLargest(value, largest, place);
      index = index ? minimum(index, own) : own;
    }
  } else {
    index =
        placeIfLargest(windows, windows.max(taps).spread(taps, windows.shape()), places).min(taps);
  }
  index = maximum(index, -index - 1).to(counted.element());
  int64_t first = x.rank() - SpatialAxes;
  return {gather(x.merge(first, SpatialAxes), index.merge(first, SpatialAxes), first), index};
}

/// `F.fold`, which adds overlapping patches into an image.
Results fold(const Node &n) {
  Shape shape(n.result().shape);
  Term x = n.tensorOfRank("self", 2, 3).to(n.arithmetic());
  int64_t rows = x.rank() - 1;
  n.require(int64_t(shape.size()) == rows + 2, "a result with one more axis");
  SmallVector<Sliding> slidings;
  for (int64_t i : {0, 1}) {
    Sliding own{setting(n, "kernel_size", i, 2, 1), setting(n, "stride", i, 2, 1),
                setting(n, "padding", i, 2, 0), setting(n, "dilation", i, 2, 1), 1};
    own.count = n.bounded((shape[rows + i] + 2 * own.padding - own.reach()) / own.stride + 1, 1);
    slidings.push_back(checked(n, own));
  }
  Shape patches = replaced(
      shape, rows, 2, {slidings[0].taps, slidings[1].taps, slidings[0].count, slidings[1].count});
  n.require(isEqual(countOf(patches), countOf(x)), "one column for each patch");
  x = x.reshape(patches).moveAxis(rows + 2, rows + 1);
  for (auto [i, sliding] : llvm::enumerate(slidings))
    x = sliding.addedUp(x, rows + int64_t(i), shape[rows + i]);
  return x;
}

/// The adjoint of `Tensor.unfold`, with which `istft` adds its frames up.
Results unfoldBackward(const Node &n) {
  Shape shape(n.result().shape);
  Term x = n.tensor("grad_in").to(n.arithmetic());
  if (shape.empty())
    return x.reshape(shape);
  int64_t last = x.rank() - 1, axis = n.arg("dim").integer();
  axis += axis < 0 ? last : 0;
  n.require(int64_t(shape.size()) == last && axis >= 0 && axis < last, "an axis of the result");
  Sliding sliding =
      checked(n, {x.size(last), n.bounded(n.arg("step").extent(), 1), 0, 1, x.size(axis)});
  return sliding.addedUp(x.moveAxis(last, axis), axis, shape[axis]);
}

} // namespace

void addWindows(Lowerings &table) {
  table["aten.convolution"] = {convolution};
  table["aten.col2im"] = {fold};
  table["aten.unfold_backward"] = {unfoldBackward};
  table["aten.avg_pool2d"] = table["aten._adaptive_avg_pool2d"] = {averagePool<2>};
  table["aten.avg_pool3d"] = table["aten._adaptive_avg_pool3d"] = {averagePool<3>};
  table["aten.max_pool2d_with_indices"] = table["aten.adaptive_max_pool2d"] = {maxPool<2>};
  table["aten.max_pool3d_with_indices"] = table["aten.adaptive_max_pool3d"] = {maxPool<3>};
}

} // namespace mlir::ssm::importer
