// Lowers a contract and its epilogue to one of the product kernels. Those read their operands
// in place and store in any layout, so the transposes around a linear layer cost nothing.

#include "dialect/launch/Transposes.h"
#include "dialect/ops/product/Choice.h"

namespace mlir::ssm {
namespace {

/// The axes of the result that only one operand has.
Axes ownAxes(ContractOp op, unsigned side) {
  return without(allAxes(rankOf(op)), op.labelsOf(1 - side));
}

/// Which labels of a contract make up each index of a gemm.
struct GemmAxes {
  Shape sizes;
  Axes batch, outer, k;
  std::array<Axes, 2> lines; ///< m and n.

  Extent extent(ArrayRef<int64_t> axes) const { return extentOf(sizes, axes); }
  /// The rows and the columns of matrix 0 or 1, which are the operands, or of the result, 2.
  std::array<Axes, 2> of(unsigned matrix) const {
    return {matrix == 1 ? k : lines[0], matrix == 0 ? k : lines[1]};
  }
};

Extent strideOf(const Memory &memory, ArrayRef<int64_t> axes) {
  return axes.empty() ? Extent(0) : memory.position.strides[axes.back()];
}

/// The strides along a matrix's rows and columns, if they suit a BLAS.
std::optional<std::array<Extent, 2>> matrixStrides(const Memory &memory, const GemmAxes &gemm,
                                                   unsigned matrix) {
  auto [rows, columns] = gemm.of(matrix);
  Extent height = gemm.extent(rows), width = gemm.extent(columns);
  Extent row = strideOf(memory, rows), column = strideOf(memory, columns);
  if ((width == 1 || column == 1) && (height == 1 || row >= width))
    return std::array<Extent, 2>{height == 1 ? width : row, 1};
  if ((height == 1 || row == 1) && column >= height)
    return std::array<Extent, 2>{1, column};
  return std::nullopt;
}

bool isOneStride(const Memory &memory, const GemmAxes &gemm, Axes axes) {
  bool forwards = strideOf(memory, axes) >= 0;
  popCollapsible(axes, gemm.sizes, memory.position.strides);
  return forwards && axes.empty();
}

template <class Op>
Op onlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : Op();
}

/// `sum` rounded to the operands' half-precision type, if nothing else uses it. Otherwise `sum`.
Value rounded(Value sum, Type operand) {
  auto convert = onlyUser<ConvertOp>(sum);
  return convert && isHalf(operand) && elementOf(convert) == operand ? convert : sum;
}

/// The load that gives `term` once rounded to the type `stored`, as the library rounds a bias.
LoadOp loadBehind(Value term, Type stored) {
  if (auto widen = term.getDefiningOp<ConvertOp>(); widen && isHalf(stored))
    term = widen->getOperand(0);
  if (elementOf(term) != stored)
    return {};
  if (auto convert = term.getDefiningOp<ConvertOp>())
    term = convert->getOperand(0);
  return isa<FloatType>(elementOf(term)) ? term.getDefiningOp<LoadOp>() : LoadOp();
}

/// How much of a product's epilogue cuBLASLt can do: add a bias, round, and store.
struct LibraryEpilogue {
  /// The value of the stage that the library would store. The rest uses the sum only through it.
  Value result;
  LoadOp bias; ///< The load of what is added to the sum, if anything is.
};

/// `sum` is an argument of the stage, and `operand` the element type of the product's operands.
/// Only a load that `isBias` accepts can be the bias.
LibraryEpilogue libraryEpilogueOf(Value sum, Type operand, function_ref<bool(LoadOp)> isBias) {
  if (auto add = onlyUser<AddOp>(sum)) {
    Value result = rounded(add, operand);
    Value term = add->getOperand(add->getOperand(0) == sum ? 1 : 0);
    if (LoadOp bias = loadBehind(term, elementOf(result)); bias && isBias(bias))
      return {result, bias};
  }
  Value result = rounded(sum, operand);
  // A weight's gradient is rounded only to be widened and stored, which the library can skip.
  if (auto widen = onlyUser<ConvertOp>(result);
      widen && elementOf(widen) == elementOf(sum) && onlyUser<StoreOp>(widen))
    result = widen;
  return {result, {}};
}

class ProductLowering {
public:
  ProductLowering(LaunchBuilder &launches, const Group &group)
      : launches(launches), group(group), op(cast<ContractOp>(*group.anchor)),
        gemm{op.labelSizes()}, element(elementOf(op.getLhs())) {
    for (unsigned side : {0U, 1U}) {
      memory[side] = launches.memoryOf(op.getOperand(side),
                                       followAxes(op.getContext(), gemm.sizes, op.labelsOf(side)));
      own[side] = ownAxes(op, side);
    }
    if (auto slice = group.members.front().first.getDefiningOp<SliceOp>())
      split(slice);
  }

  void run() {
    Axes order = nonUnitAxes(group.space, *group.order);
    StageOp store = alignAccesses(launches, launches.epilogue(group), order);
    chooseAxes(store, order);
    makeMatrix(0);
    makeMatrix(1);
    bool alongM = !order.empty() && llvm::is_contained(gemm.lines[0], order.back());
    ProductKernel chosen = chosenKernel(op);
    bool wide = chosen == ProductKernel::WideHopper;
    bool hopper = (wide || chosen == ProductKernel::Hopper) && suitsCopyEngine();
    bool ownKernel = prefersOwnKernel() && mayUseMma(op);
    bool fuses = hopper || (chosen != ProductKernel::Library && mayUseMma(op));
    if (launches.target == ssmc::Target::Cuda && !ownKernel &&
        succeeded(launchMatmuls(store, order, alongM, /*mustFinish=*/fuses)))
      return;
    assignCoordinates(store, {gemm.batch, gemm.lines[0], gemm.lines[1]}, alongM ? 1 : 2);
    SmallVector<Operation *> arguments{operand(0), operand(1), store};
    // A small tile has room for two groups.
    int64_t side = chosen == ProductKernel::SmallMma && groups <= 2 ? 64 : 128;
    if (hopper)
      launches.launch<HopperGemmLaunch>(op.getLoc(), arguments, groups, wide ? 256 : 128, shape());
    else if (ownKernel || fuses)
      launches.launch<MmaGemmLaunch>(op.getLoc(), arguments, groups, side, shape());
    else if (isThinStep(alongM))
      launches.launch<ThinGemmLaunch>(op.getLoc(), arguments, element, groups, shape());
    else
      launches.launch<GemmLaunch>(op.getLoc(), arguments, elementOf(op), groups, tf32(), shape());
  }

private:
  bool tf32() { return op->getParentOfType<ModuleOp>()->hasAttr(tf32Attribute); }
  GemmShape shape() const {
    return {gemm.extent(gemm.batch), gemm.extent(gemm.lines[0]), gemm.extent(gemm.lines[1]),
            gemm.extent(gemm.k), gemm.extent(gemm.outer)};
  }

  /// cuBLASLt is expected to be faster. But a call of it cannot be made conditional, and it stores
  /// its sums after each step of `outer`, which costs too much unless `k` is long.
  bool prefersOwnKernel() const {
    constexpr int64_t longSum = 512;
    return launches.target == ssmc::Target::Cuda && isHalf(element) &&
           !launches.target.needsPlainKernels() &&
           (launches.fusedProducts || launches.condition ||
            (!gemm.outer.empty() && gemm.extent(gemm.k).hint() < longSum));
  }

  /// The kernel takes any strides, but at these sizes it should not need its slow copies.
  bool suitsCopyEngine() const {
    return groups <= 2 && llvm::all_of(llvm::seq(2U), [&](unsigned side) {
             return llvm::all_of(
                 llvm::zip(gemm.sizes, memory[side].position.strides), [](auto axis) {
                   auto [size, stride] = axis;
                   return size.hint() == 1 || stride.hint() == 1 || stride.hint() % 8 == 0;
                 });
           });
  }

  /// Whether this is a step of a loop on the CPU, with few rows and with the weights laid out for
  /// it. Other products keep one kernel for all sizes.
  bool isThinStep(bool alongM) {
    constexpr int64_t fewRows = 64;
    unsigned weights = alongM ? 0 : 1;
    return launches.target == ssmc::Target::Cpu && !isHalf(element) &&
           op->getParentOfType<func::FuncOp>().isPrivate() &&
           strideOf(memory[weights], gemm.lines[weights]) == 1 &&
           gemm.extent(gemm.lines[1 - weights]) <= fewRows;
  }

  /// For a product that gives its result as equal slices, adds a label that counts them. The kernel
  /// needs that label in its second operand, so the operands may swap.
  void split(SliceOp slice) {
    int64_t axis = slice.getAxis();
    if (llvm::is_contained(own[0], axis)) {
      std::swap(memory[0], memory[1]);
      std::swap(own[0], own[1]);
    }
    groups = gemm.sizes[axis] / slice.count();
    gemm.sizes[axis] = slice.count();
    sliceAxis = {int64_t(gemm.sizes.size())};
    gemm.sizes.push_back(groups);
    for (Memory &operand : memory)
      operand.position.strides.push_back(operand.position.strides[axis] * slice.count());
  }

  /// Tries each operand in place and as a copy, and takes the axes with the least copying.
  void chooseAxes(StageOp store, ArrayRef<int64_t> order) {
    const Strides &a = memory[0].position.strides, &b = memory[1].position.strides;
    const Strides copied(a.size());
    std::array choices{axesFor(store, order, {a, b}, 0), axesFor(store, order, {a, b}, 1),
                       axesFor(store, order, {a, copied}, 0), axesFor(store, order, {copied, b}, 1),
                       axesFor(store, order, {copied, copied}, 0)};
    gemm = *llvm::min_element(choices, [&](const GemmAxes &x, const GemmAxes &y) {
      return packingCost(x) < packingCost(y);
    });
  }

  /// Result axes that do not collapse into m or n become the batch, and summed axes that do not
  /// collapse into k become `outer`. The summed axes are taken in the order of operand `lead`.
  GemmAxes axesFor(StageOp store, ArrayRef<int64_t> order, ArrayRef<Strides> strides,
                   unsigned lead) {
    GemmAxes made = gemm;
    for (unsigned side : {0U, 1U}) {
      SmallVector<Strides> accesses = stridesOf(store);
      accesses.push_back(strides[side]);
      Axes axes = nonUnitAxes(gemm.sizes, order, own[side]);
      made.lines[side] = popCollapsible(axes, gemm.sizes, accesses);
    }
    made.batch = llvm::filter_to_vector(order, [&](int64_t axis) {
      return !llvm::is_contained(made.lines[0], axis) && !llvm::is_contained(made.lines[1], axis);
    });
    Axes summed = llvm::to_vector(llvm::seq<int64_t>(rankOf(op), op.labelSizes().size()));
    made.outer = nonUnitAxes(gemm.sizes, summed);
    llvm::stable_sort(made.outer, [&](int64_t a, int64_t b) {
      return strides[lead][a].hint() > strides[lead][b].hint();
    });
    made.k = popCollapsible(made.outer, gemm.sizes, strides);
    return made;
  }

  bool isMatrix(unsigned side, const GemmAxes &as) const {
    const Memory &x = memory[side];
    return matrixStrides(x, as, side) &&
           llvm::all_of(std::array{as.batch, as.outer, as.k, as.lines[side]},
                        [&](const Axes &axes) { return isOneStride(x, as, axes); }) &&
           (!side || strideOf(x, sliceAxis) >= 0);
  }

  /// Counts the elements that must be copied. Reading an operand in runs shorter than a cache line
  /// counts as a copy, and so does reading it again for every few lines of the other operand.
  int64_t packingCost(const GemmAxes &as) const {
    constexpr int64_t shortRun = 16, fewLines = 64;
    bool shortRuns = !as.outer.empty() && as.extent(as.k).hint() < shortRun;
    int64_t cost = 0;
    for (unsigned side : {0U, 1U}) {
      int64_t lines = as.extent(as.lines[1 - side]).hint();
      int64_t again = lines < fewLines ? as.extent(own[1 - side]).hint() / lines - 1 : 0;
      cost += (int(!isMatrix(side, as)) + int(shortRuns) + again) *
              countTouched(as.sizes, memory[side].position.strides).hint();
    }
    return cost;
  }

  /// Copies an operand whose layout is not that of a matrix.
  void makeMatrix(unsigned side) {
    if (isMatrix(side, gemm))
      return;
    Memory &x = memory[side];
    auto [rows, columns] = gemm.of(side);
    bool shared = llvm::all_of(gemm.batch, [&](int64_t axis) { return strideOf(x, axis) == 0; });
    Axes order = shared ? Axes() : gemm.batch;
    bool rowsFaster = std::abs(strideOf(x, rows).hint()) < std::abs(strideOf(x, columns).hint());
    for (const Axes &axes : {gemm.outer, side ? sliceAxis : Axes(), rowsFaster ? columns : rows,
                             rowsFaster ? rows : columns})
      order.append(axes);
    x = copyInOrder(launches, op.getLoc(), x, gemm.sizes, order);
  }

  /// `step` is the stride from one slice to the next.
  MatrixOp matrix(const Memory &x, unsigned which, Extent step = 0) {
    auto [row, column] = matrixStrides(x, gemm, which).value(); // NOLINT(*-optional-access)
    Strides strides{strideOf(x, gemm.batch), strideOf(x, gemm.outer), step, row, column};
    return launches.argument<MatrixOp>(x, /*written=*/which == 2, strides);
  }

  /// The operand as a Matrix, starting at one of its slices.
  MatrixOp operand(unsigned side, int64_t slice = 0) {
    Memory x = memory[side];
    Extent step = side ? strideOf(x, sliceAxis) : Extent(0);
    x.position.offset += slice * step;
    return matrix(x, side, step);
  }

  /// A store of `value` that cuBLASLt could do itself, if there is one.
  StoreOp matrixStoreOf(Value value) const {
    for (Operation *user : value.getUsers())
      if (auto store = dyn_cast<StoreOp>(user); store &&
                                                matrixStrides(accessedBy(store), gemm, 2) &&
                                                isOneStride(accessedBy(store), gemm, gemm.batch))
        return store;
    return {};
  }

  bool isBias(LoadOp load) const {
    auto stays = [&](const Axes &axes) {
      return llvm::all_of(axes, [&](int64_t axis) { return load.getStrides()[axis] == 0; });
    };
    return stays(gemm.batch) && (stays(gemm.lines[0]) || stays(gemm.lines[1]));
  }

  /// Launches cuBLASLt for each slice with its bias, and then a map for the rest of the epilogue.
  /// Declines unless there is no rest, or the library rounds its results and so halves their bytes
  /// and `mustFinish` is false.
  LogicalResult launchMatmuls(StageOp stage, ArrayRef<int64_t> order, bool alongM,
                              bool mustFinish) {
    auto slices = llvm::map_to_vector(stage.getBody()->getArguments(), [&](Value sum) {
      return libraryEpilogueOf(sum, element, [&](LoadOp load) { return isBias(load); });
    });
    bool rounds = true, finishes = true;
    for (const LibraryEpilogue &slice : slices) {
      rounds &= isHalf(elementOf(slice.result));
      finishes &= slice.result.hasOneUse() && matrixStoreOf(slice.result);
    }
    if (!gemm.outer.empty() || (!finishes && (!rounds || mustFinish)))
      return failure();

    SmallVector<SmallVector<Operation *>> calls;
    for (auto [number, slice] : llvm::enumerate(slices)) {
      Memory c = takeResult(stage, slice.result, alongM);
      calls.push_back({operand(0), operand(1, int64_t(number)), matrix(c, 2)});
      if (slice.bias) {
        Memory bias = accessedBy(slice.bias);
        Strides strides{0, 0, 0, strideOf(bias, gemm.lines[0]), strideOf(bias, gemm.lines[1])};
        calls.back().push_back(launches.argument<MatrixOp>(bias, /*written=*/false, strides));
      }
    }
    for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*stage.getBody())))
      if (step.getNumResults() > 0 && step.use_empty())
        step.erase();
    stage.getBody()->eraseArguments(0, slices.size());

    bool finished = stage.getOps<StoreOp>().empty();
    for (const SmallVector<Operation *> &arguments : calls) {
      auto launch = [&] {
        launches.launch<MatmulLaunch>(op.getLoc(), arguments, elementOf(op), tf32(), shape());
      };
      finished && &arguments == &calls.back() ? launch() : launches.prepare(launch);
    }
    if (finished) {
      stage.erase();
    } else {
      stage.setRole("Body");
      launchMap(launches, stage, order);
    }
    return success();
  }

  /// Returns the memory in which the library is to store `result`, and makes the stage load it.
  Memory takeResult(StageOp stage, Value result, bool alongM) {
    Memory c;
    if (StoreOp store = matrixStoreOf(result)) {
      c = accessedBy(store);
      store.erase();
    } else {
      Axes order = gemm.batch;
      order.append(gemm.lines[alongM]);
      order.append(gemm.lines[!alongM]);
      c = launches.allocate(op.getLoc(), elementOf(result), group.space, order);
    }
    Value loaded = appendLoad(stage, op.getLoc(), c);
    loaded.getDefiningOp()->moveBefore(&stage.getBody()->front());
    result.replaceAllUsesWith(loaded);
    return c;
  }

  LaunchBuilder &launches;
  const Group &group;
  ContractOp op;
  GemmAxes gemm;
  Type element;
  std::array<Memory, 2> memory;
  std::array<Axes, 2> own;
  int64_t groups = 1;
  Axes sliceAxis;
};

} // namespace

FusionRules ContractOp::fusionRules() { return {.storedOperands = 2}; }

SmallVector<Axes> ContractOp::loopOrders(const Group &group, ssmc::Target) {
  Axes natural = allAxes(rankOf(*this));
  SmallVector<Axes> orders;
  for (Axes inners = nonUnitAxes(group.space, natural); int64_t inner : llvm::reverse(inners))
    for (unsigned side : {0U, 1U})
      if (Axes own = ownAxes(*this, side); llvm::is_contained(own, inner)) {
        Axes order = without(natural, own);
        order.append(endingIn(own, inner));
        orders.push_back(order);
      }
  if (orders.empty())
    orders.push_back(natural);
  return orders;
}

void ContractOp::lower(LaunchBuilder &launches, const Group &group) {
  ProductLowering(launches, group).run();
}

} // namespace mlir::ssm
