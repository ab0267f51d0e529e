// A contract and its epilogue, as gemm or matmul. The product reads its operands where they lie,
// and its epilogue stores in any layout, so the transposes around a linear layer cost nothing.

#include "dialect/Port.h"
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

/// The store of an epilogue that does nothing else that cuBLASLt cannot do; otherwise null.
StoreOp plainStore(StageOp stage, Type operand) {
  auto stores = stage.getOps<StoreOp>();
  auto isPlain = [&](Value x) {
    return elementOf(x) == operand || elementOf(x) == accumulatorType(operand);
  };
  for (Operation &op : stage.getBody()->without_terminator())
    if (!isa<StoreOp>(op) && !(isa<ConvertOp>(op) && isPlain(op.getResult(0))))
      return {};
  return llvm::hasSingleElement(stores) ? *stores.begin() : StoreOp();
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
    std::array<ParamOp, 2> operands{operand(0), operand(1)};
    ParamOp shape = lowering.aggregate("ssmc::GemmShape",
                                       {roles.extent(roles.batch), roles.extent(roles.lines[0]),
                                        roles.extent(roles.lines[1]), roles.extent(roles.k),
                                        roles.extent(roles.outer)});
    std::string type = cppName(elementOf(op)).str();
    std::string tf32 = op->getParentOfType<ModuleOp>()->hasAttr(tf32Attribute) ? "true" : "false";

    if (ParamOp result = libraryResult(store)) {
      store.erase();
      lowering.launch(op.getLoc(), "matmul", {type, tf32},
                      {shape, operands[0], operands[1], result});
      return;
    }
    bool alongM = !order.empty() && llvm::is_contained(roles.lines[0], order.back());
    settle(store, {roles.batch, roles.lines[0], roles.lines[1]}, alongM ? 1 : 2);
    lowering.launch(op.getLoc(), "gemm", {type, std::to_string(groups), tf32},
                    {shape, operands[0], operands[1], store});
  }

private:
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

  /// The operand as a Matrix; a copy of it if its layout is not one.
  ParamOp operand(unsigned side) {
    Memory &x = memory[side];
    const Shape &rows = side ? roles.k : roles.lines[0], &columns = side ? roles.lines[1] : roles.k;
    const Shape slices = side ? sliceAxis : Shape();
    if (!liesAsMatrix(side, roles)) {
      bool shared = llvm::all_of(roles.batch, [&](int64_t axis) { return strideOf(x, axis) == 0; });
      Shape order = shared ? Shape() : roles.batch;
      bool rowsFaster = std::abs(strideOf(x, rows)) < std::abs(strideOf(x, columns));
      for (const Shape &axes :
           {roles.outer, slices, rowsFaster ? columns : rows, rowsFaster ? rows : columns})
        order.append(axes);
      x = copyInOrder(lowering, op.getLoc(), x, roles.sizes, order);
    }
    auto [row, column] = matrixStrides(x, roles, rows, columns)
                             .value(); // NOLINT(bugprone-unchecked-optional-access)
    return lowering.aggregate(
        ("ssmc::Matrix<const " + cppName(element) + ">").str(), x,
        {strideOf(x, roles.batch), strideOf(x, roles.outer), strideOf(x, slices), row, column},
        false);
  }

  /// The result as a Matrix, if cuBLASLt can do the whole group.
  ParamOp libraryResult(StageOp stage) {
    StoreOp store = plainStore(stage, element);
    if (lowering.target != ssmc::Target::Cuda || !store || groups > 1 || !roles.outer.empty())
      return {};
    Memory c{store.getBuffer(), {int64_t(store.getOffset()), Shape(store.getStrides())}};
    auto strides = matrixStrides(c, roles, roles.lines[0], roles.lines[1]);
    if (!strides || !isOneStride(c, roles, roles.batch))
      return {};
    return lowering.aggregate(("ssmc::Matrix<" + cppName(elementOf(c.buffer)) + ">").str(), c,
                              {strideOf(c, roles.batch), 0, 0, (*strides)[0], (*strides)[1]}, true);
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
