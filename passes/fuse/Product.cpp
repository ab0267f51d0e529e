// A contract and its epilogue, as gemm, mma_gemm or matmul. The product reads its operands where
// they lie, and its epilogue stores in any layout, so the transposes around a linear layer cost
// nothing.

#include "dialect/core/Port.h"
#include "passes/fuse/LibraryEpilogue.h"
#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// The axes of the result that only one operand has.
Shape ownAxes(ContractOp op, unsigned side) {
  return without(allAxes(rankOf(op)), op.labelsOf(1 - side));
}

SmallVector<Shape> productOrders(const Group &group, ssmc::Target) {
  auto op = cast<ContractOp>(group.anchor);
  Shape natural = allAxes(rankOf(op));
  SmallVector<Shape> orders;
  for (Shape inners = movingAxes(group.space, natural); int64_t inner : llvm::reverse(inners))
    for (unsigned side : {0U, 1U})
      if (Shape own = ownAxes(op, side); llvm::is_contained(own, inner)) {
        Shape order = without(natural, own);
        order.append(endingIn(own, inner));
        orders.push_back(order);
      }
  if (orders.empty())
    orders.push_back(natural);
  return orders;
}

/// How the labels of a contract fall to the indices of a gemm.
struct Roles {
  Shape sizes;
  Shape batch, outer, k;
  std::array<Shape, 2> lines; ///< m and n.

  int64_t extent(ArrayRef<int64_t> axes) const { return extentOf(sizes, axes); }
};

int64_t strideOf(const Memory &memory, ArrayRef<int64_t> axes) {
  return axes.empty() ? 0 : memory.position.strides[axes.back()];
}

/// The strides along `rows` and `columns`, if they are those of a BLAS matrix.
std::optional<std::array<int64_t, 2>> matrixStrides(const Memory &memory, const Roles &roles,
                                                    ArrayRef<int64_t> rows,
                                                    ArrayRef<int64_t> columns) {
  int64_t height = roles.extent(rows), width = roles.extent(columns);
  int64_t row = strideOf(memory, rows), column = strideOf(memory, columns);
  if ((width == 1 || column == 1) && (height == 1 || row >= width))
    return std::array<int64_t, 2>{height == 1 ? width : row, 1};
  if ((height == 1 || row == 1) && column >= height)
    return std::array<int64_t, 2>{1, column};
  return std::nullopt;
}

bool isOneStride(const Memory &memory, const Roles &roles, Shape axes) {
  bool forwards = strideOf(memory, axes) >= 0;
  takeCollapsible(axes, roles.sizes, memory.position.strides);
  return forwards && axes.empty();
}

template <class Op>
Memory memoryOf(Op access) {
  return {access.getBuffer(), {int64_t(access.getOffset()), Shape(access.getStrides())}};
}

class ProductLowering {
public:
  ProductLowering(Lowering &lowering, const Group &group)
      : lowering(lowering), group(group), op(cast<ContractOp>(group.anchor)),
        roles{op.labelSizes()}, element(elementOf(op.getLhs())) {
    for (unsigned side : {0U, 1U}) {
      memory[side] = lowering.memoryOf(op.getOperand(side),
                                       followAxes(op.getContext(), roles.sizes, op.labelsOf(side)));
      own[side] = ownAxes(op, side);
    }
    if (auto slice = group.members.front().first.getDefiningOp<SliceOp>())
      split(slice);
  }

  void run(ArrayRef<int64_t> anyOrder) {
    Shape order = movingAxes(group.space, anyOrder);
    StageOp store = lowering.epilogue(group);
    alignAccesses(lowering, store, order);
    assignRoles(store, order);
    makeMatrix(0);
    makeMatrix(1);
    bool alongM = !order.empty() && llvm::is_contained(roles.lines[0], order.back());
    bool ownKernel = prefersOwnKernel();
    if (lowering.target == ssmc::Target::Cuda && !ownKernel &&
        succeeded(launchMatmuls(store, order, alongM)))
      return;
    settle(store, {roles.batch, roles.lines[0], roles.lines[1]}, alongM ? 1 : 2);
    SmallVector<Operation *> arguments{shape(), operand(0), operand(1), store};
    if (ownKernel)
      lowering.launch(op.getLoc(), "mma_gemm", std::to_string(groups), arguments);
    else
      lowering.launch(op.getLoc(), "gemm", {sumType(), std::to_string(groups), tf32()}, arguments);
  }

private:
  std::string sumType() { return cppName(elementOf(op)).str(); }
  std::string tf32() {
    return op->getParentOfType<ModuleOp>()->hasAttr(tf32Attribute) ? "true" : "false";
  }
  ParamOp shape() {
    return lowering.aggregate("ssmc::GemmShape",
                              {roles.extent(roles.batch), roles.extent(roles.lines[0]),
                               roles.extent(roles.lines[1]), roles.extent(roles.k),
                               roles.extent(roles.outer)});
  }

  /// cuBLASLt is the faster on recent chips. But it cannot be skipped behind a closed gate, and it
  /// would store its sums after each step of `outer`, which only a long `k` repays.
  bool prefersOwnKernel() const {
    constexpr int64_t longSum = 512;
    return lowering.target == ssmc::Target::Cuda && isHalf(element) && !lowering.plainKernels &&
           (lowering.fusedProducts || lowering.condition ||
            (!roles.outer.empty() && roles.extent(roles.k) < longSum));
  }

  /// Adds a label that counts the slices. The template wants it in the second operand.
  void split(SliceOp slice) {
    auto axis = int64_t(slice.getAxis());
    if (llvm::is_contained(own[0], axis)) {
      std::swap(memory[0], memory[1]);
      std::swap(own[0], own[1]);
    }
    groups = roles.sizes[axis] / slice.count();
    roles.sizes[axis] = slice.count();
    sliceAxis = {int64_t(roles.sizes.size())};
    roles.sizes.push_back(groups);
    for (Memory &operand : memory)
      operand.position.strides.push_back(operand.position.strides[axis] * slice.count());
  }

  /// Each operand is read where it lies, unless a copy of it gives a much better product.
  void assignRoles(StageOp store, ArrayRef<int64_t> order) {
    const Shape &a = memory[0].position.strides, &b = memory[1].position.strides;
    const Shape copied(a.size());
    std::array choices{rolesFor(store, order, {a, b}, 0), rolesFor(store, order, {a, b}, 1),
                       rolesFor(store, order, {a, copied}, 0),
                       rolesFor(store, order, {copied, b}, 1),
                       rolesFor(store, order, {copied, copied}, 0)};
    roles = *llvm::min_element(
        choices, [&](const Roles &x, const Roles &y) { return packingCost(x) < packingCost(y); });
  }

  /// Whatever does not collapse into m or n goes to the batch, and what does not into k, to outer.
  /// The sum goes in the order of operand `lead`.
  Roles rolesFor(StageOp store, ArrayRef<int64_t> order, ArrayRef<Shape> strides, unsigned lead) {
    Roles made = roles;
    for (unsigned side : {0U, 1U}) {
      SmallVector<Shape> accesses = stridesOf(store);
      accesses.push_back(strides[side]);
      Shape axes = movingAxes(roles.sizes, order, own[side]);
      made.lines[side] = takeCollapsible(axes, roles.sizes, accesses);
    }
    made.batch = llvm::filter_to_vector(order, [&](int64_t axis) {
      return !llvm::is_contained(made.lines[0], axis) && !llvm::is_contained(made.lines[1], axis);
    });
    Shape summed = llvm::to_vector(llvm::seq<int64_t>(rankOf(op), op.labelSizes().size()));
    made.outer = movingAxes(roles.sizes, summed);
    llvm::stable_sort(made.outer,
                      [&](int64_t a, int64_t b) { return strides[lead][a] > strides[lead][b]; });
    made.k = takeCollapsible(made.outer, roles.sizes, strides);
    return made;
  }

  bool liesAsMatrix(unsigned side, const Roles &as) const {
    const Memory &x = memory[side];
    return matrixStrides(x, as, side ? as.k : as.lines[0], side ? as.lines[1] : as.k) &&
           llvm::all_of(std::array{as.batch, as.outer, as.k, as.lines[side]},
                        [&](const Shape &axes) { return isOneStride(x, as, axes); }) &&
           (!side || strideOf(x, sliceAxis) >= 0);
  }

  /// In elements copied. It costs as much to read an operand in runs shorter than a cache line, or
  /// to read it again for each few lines of the other.
  int64_t packingCost(const Roles &as) const {
    constexpr int64_t shortRun = 16, fewLines = 64;
    bool choppy = !as.outer.empty() && as.extent(as.k) < shortRun;
    int64_t cost = 0;
    for (unsigned side : {0U, 1U}) {
      int64_t lines = as.extent(as.lines[1 - side]);
      int64_t again = lines < fewLines ? as.extent(own[1 - side]) / lines - 1 : 0;
      cost += (int(!liesAsMatrix(side, as)) + int(choppy) + again) *
              countTouched(as.sizes, memory[side].position.strides);
    }
    return cost;
  }

  /// Copies an operand whose layout is not that of a matrix.
  void makeMatrix(unsigned side) {
    if (liesAsMatrix(side, roles))
      return;
    Memory &x = memory[side];
    const Shape &rows = side ? roles.k : roles.lines[0], &columns = side ? roles.lines[1] : roles.k;
    bool shared = llvm::all_of(roles.batch, [&](int64_t axis) { return strideOf(x, axis) == 0; });
    Shape order = shared ? Shape() : roles.batch;
    bool rowsFaster = std::abs(strideOf(x, rows)) < std::abs(strideOf(x, columns));
    for (const Shape &axes : {roles.outer, side ? sliceAxis : Shape(), rowsFaster ? columns : rows,
                              rowsFaster ? rows : columns})
      order.append(axes);
    x = copyInOrder(lowering, op.getLoc(), x, roles.sizes, order);
  }

  ParamOp matrix(const Memory &x, ArrayRef<int64_t> strides, bool written) {
    std::string type = (written ? "" : "const ") + cppName(elementOf(x.buffer)).str();
    return lowering.aggregate("ssmc::Matrix<" + type + ">", x, strides, written);
  }

  /// The operand as a Matrix, starting at one of its slices.
  ParamOp operand(unsigned side, int64_t slice = 0) {
    Memory x = memory[side];
    int64_t step = side ? strideOf(x, sliceAxis) : 0;
    x.position.offset += slice * step;
    auto [row, column] =
        matrixStrides(x, roles, side ? roles.k : roles.lines[0], side ? roles.lines[1] : roles.k)
            .value(); // NOLINT(bugprone-unchecked-optional-access)
    return matrix(x, {strideOf(x, roles.batch), strideOf(x, roles.outer), step, row, column},
                  false);
  }

  /// A store of `value` that cuBLASLt could do itself, if there is one.
  StoreOp matrixStoreOf(Value value) const {
    for (Operation *user : value.getUsers())
      if (auto store = dyn_cast<StoreOp>(user);
          store && matrixStrides(memoryOf(store), roles, roles.lines[0], roles.lines[1]) &&
          isOneStride(memoryOf(store), roles, roles.batch))
        return store;
    return {};
  }

  bool isBias(LoadOp load) const {
    auto stays = [&](const Shape &axes) {
      return llvm::all_of(axes, [&](int64_t axis) { return load.getStrides()[axis] == 0; });
    };
    return stays(roles.batch) && (stays(roles.lines[0]) || stays(roles.lines[1]));
  }

  /// Gives cuBLASLt each slice with its bias, and a map what is left of the epilogue. That pays if
  /// nothing is left, or if the library rounds its results, which halves the bytes in between.
  LogicalResult launchMatmuls(StageOp stage, ArrayRef<int64_t> order, bool alongM) {
    auto slices = llvm::map_to_vector(stage.getBody()->getArguments(), [&](Value sum) {
      return LibraryEpilogue::of(sum, element, [&](LoadOp load) { return isBias(load); });
    });
    bool rounds = true, finishes = true;
    for (const LibraryEpilogue &slice : slices) {
      rounds &= isHalf(elementOf(slice.result));
      finishes &= slice.result.hasOneUse() && matrixStoreOf(slice.result);
    }
    if (!roles.outer.empty() || !(rounds || finishes))
      return failure();

    SmallVector<SmallVector<Operation *>> launches;
    for (auto [number, slice] : llvm::enumerate(slices)) {
      Memory c = takeResult(stage, slice.result, alongM);
      auto [row, column] = matrixStrides(c, roles, roles.lines[0], roles.lines[1])
                               .value(); // NOLINT(bugprone-unchecked-optional-access)
      launches.push_back({shape(), operand(0), operand(1, int64_t(number)),
                          matrix(c, {strideOf(c, roles.batch), 0, 0, row, column}, true)});
      if (slice.bias) {
        Memory bias = memoryOf(slice.bias);
        launches.back().push_back(
            matrix(bias, {0, 0, 0, strideOf(bias, roles.lines[0]), strideOf(bias, roles.lines[1])},
                   false));
      }
    }
    for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*stage.getBody())))
      if (step.getNumResults() > 0 && step.use_empty())
        step.erase();
    stage.getBody()->eraseArguments(0, slices.size());

    bool finished = stage.getOps<StoreOp>().empty();
    for (const SmallVector<Operation *> &arguments : launches) {
      auto launch = [&] { lowering.launch(op.getLoc(), "matmul", {sumType(), tf32()}, arguments); };
      finished && &arguments == &launches.back() ? launch() : lowering.before(launch);
    }
    if (finished) {
      stage.erase();
    } else {
      stage.setRole("Body");
      launchMap(lowering, stage, order);
    }
    return success();
  }

  /// Where the library is to put `result`, from which the stage now loads it.
  Memory takeResult(StageOp stage, Value result, bool alongM) {
    Memory c;
    if (StoreOp store = matrixStoreOf(result)) {
      c = memoryOf(store);
      store.erase();
    } else {
      Shape order = roles.batch;
      order.append(roles.lines[alongM]);
      order.append(roles.lines[!alongM]);
      c = lowering.allocate(op.getLoc(), elementOf(result), group.space, order);
    }
    Value loaded = appendLoad(stage, op.getLoc(), c.buffer, c.position);
    loaded.getDefiningOp()->moveBefore(&stage.getBody()->front());
    result.replaceAllUsesWith(loaded);
    return c;
  }

  Lowering &lowering;
  const Group &group;
  ContractOp op;
  Roles roles;
  Type element;
  std::array<Memory, 2> memory;
  std::array<Shape, 2> own;
  int64_t groups = 1;
  Shape sliceAxis;
};

void lowerProduct(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  ProductLowering(lowering, group).run(order);
}

} // namespace

const Template productTemplate{productOrders, lowerProduct};

} // namespace mlir::ssm
