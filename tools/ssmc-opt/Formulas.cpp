#include "tools/ssmc-opt/Formulas.h"

#include "dialect/ops/recurrence/Mlstm.h"
#include "tools/ssmc-opt/SimulatedLaunch.h"

#include "common/ranking.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {
namespace {

template <class Visit>
void forEachPoint(Point extents, Visit visit) {
  for (int64_t c0 : llvm::seq(extents[0]))
    for (int64_t c1 : llvm::seq(extents[1]))
      for (int64_t c2 : llvm::seq(extents[2]))
        visit(Point{c0, c1, c2});
}

void combine(StageOp stage, Numbers &totals, ArrayRef<double> values) {
  if (totals.empty())
    return totals.assign(values.begin(), values.end());
  for (auto [total, x] : llvm::zip_equal(totals, values)) {
    if (stage.getCombine() == Combine::Sum)
      total += x;
    else if (stage.getCombine() == Combine::Product)
      total *= x;
    else if (std::isnan(x) || (stage.getCombine() == Combine::Max ? x > total : x < total))
      total = x;
  }
}

class Formula : SimulatedLaunch {
public:
  using SimulatedLaunch::SimulatedLaunch;

  LogicalResult run() {
    if (Value flag = launch.getCondition();
        flag && memory.cell(flag, int64_t(launch.getConditionOffset())) == 0)
      return success();
    TypeSwitch<Operation *>(launch)
        .Case<MapLaunch, TransposeLaunch>([&](auto) { pipe(); })
        .Case<GemmLaunch, MmaGemmLaunch, MatmulLaunch>([&](auto op) { product(op.getShape()); })
        .Case<LongConvLaunch, TensorConvLaunch, LibraryConvLaunch>(
            [&](auto op) { convolution(op.getShape(), op.getComputes()); })
        .Case<ScatterLaunch, ShortScatterLaunch, SegmentSumLaunch>(
            [&](auto op) { scatter(op.getElement(), op.getTargets()); })
        .Case<ArgsortLaunch, ShortArgsortLaunch>(
            [&](auto op) { argsort(op.getDescending(), op.getCount()); })
        .Case<InTilesLaunch, ReduceRowsLaunch, ReduceColumnsLaunch, ScanLaunch, SearchLaunch,
              VandermondeLaunch, VandermondeAdjointLaunch, DiagonalConvLaunch, DiagonalCorrLaunch,
              CauchyLaunch, MlstmStabiliserLaunch, MlstmStatesLaunch, MlstmReadLaunch,
              ExchangeLaunch, FftLaunch>([&](auto op) { compute(op); })
        .Default([&](Operation *) { broken = "has no formula in the simulator"; });
    return broken.empty() ? success() : launch.emitOpError(broken);
  }

private:
  /// For a launch whose problem is an ssmc::Extents.
  Point extents() {
    ArrayRef<int64_t> fields = launch.shapeFields();
    return {fields[0], fields[1], fields[2]};
  }

  /// The values that a stage yields at every point, in row-major order.
  Numbers gather(StageOp stage, Point extents) {
    Numbers all;
    forEachPoint(extents, [&](Point point) { all.append(call(stage, point)); });
    return all;
  }

  void compute(InTilesLaunch op) {
    for (Launch inner : op.getOps<Launch>())
      if (failed(applyFormula(memory, inner)))
        broken = "holds a faulty launch";
  }

  void pipe() {
    forEachPoint(extents(), [&](Point point) {
      Numbers values;
      for (StageOp stage : stages)
        values = call(stage, point, values);
    });
  }

  void compute(ReduceRowsLaunch op) {
    auto [rows, c1, c2] = op.getShape();
    for (int64_t row : llvm::seq(rows)) {
      Numbers totals;
      for (StageOp phase : llvm::drop_begin(stages)) {
        Numbers own;
        forEachPoint({1, c1, c2},
                     [&](Point p) { combine(phase, own, call(phase, {row, p[1], p[2]}, totals)); });
        totals.append(own);
      }
      call(stages[0], {row, 0, 0}, totals);
    }
  }

  void compute(ReduceColumnsLaunch op) {
    auto [c0, rows, c2] = op.getShape();
    forEachPoint({c0, 1, c2}, [&](Point column) {
      Numbers totals;
      for (int64_t row : llvm::seq(rows))
        combine(stages[0], totals, call(stages[0], {column[0], row, column[2]}));
      call(stages[1], column, totals);
    });
  }

  /// For each line along c1, passes what the other stages yield to `work`, and its result to the
  /// last.
  void forEachLine(function_ref<Numbers(ArrayRef<Numbers>)> work) {
    auto [c0, length, c2] = extents();
    forEachPoint({c0, 1, c2}, [&](Point line) {
      SmallVector<Numbers> given(stages.size() - 1);
      for (auto [numbers, stage] : llvm::zip(given, stages))
        for (int64_t i : llvm::seq(length))
          numbers.append(call(stage, {line[0], i, line[2]}));
      for (Numbers made = work(given); auto [i, x] : llvm::enumerate(made))
        call(stages.back(), {line[0], int64_t(i), line[2]}, x);
    });
  }

  void scatter(Type element, size_t targets) {
    double extreme = element.isInteger() ? std::nextafter(0x1p63, 0) : INFINITY;
    std::optional<Combine> how = stages[1].getCombine();
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers made(targets, how == Combine::Sum ? 0 : how == Combine::Max ? -extreme : extreme);
      for (auto [index, x] : llvm::zip_equal(given[0], given[1]))
        if (index >= 0 && index < double(made.size())) {
          Numbers total{made[size_t(index)]};
          combine(stages[1], total, x);
          made[size_t(index)] = total[0];
        }
      return made;
    });
  }

  void compute(ScanLaunch) {
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers total, made;
      for (double x : given[0]) {
        combine(stages[0], total, x);
        made.append(total);
      }
      return made;
    });
  }

  void argsort(bool descending, size_t count) {
    double sign = descending ? -1 : 1;
    forEachLine([&](ArrayRef<Numbers> given) {
      auto key = [&](double i) {
        double x = given[0][size_t(i)];
        return std::pair(sign * std::isnan(x), std::isnan(x) ? 0 : sign * x);
      };
      Numbers order(given[0].size());
      std::iota(order.begin(), order.end(), 0.0);
      llvm::stable_sort(order, [&](double i, double j) { return key(i) < key(j); });
      order.resize(count);
      return order;
    });
  }

  void compute(SearchLaunch op) {
    auto [batch, rows, columns, depth] = op.getShape();
    Numbers codes = gather(stages[1], {batch, columns, depth});
    Numbers queries = gather(stages[0], {batch, rows, depth});
    forEachPoint({batch, rows, 1}, [&](Point row) {
      SmallVector<ssmc::Leader<double>> leaders(stages[3].getBody()->getNumArguments());
      const double *query = &queries[(row[0] * rows + row[1]) * depth];
      for (int64_t j : llvm::seq(columns)) {
        double product =
            std::inner_product(query, query + depth, &codes[(row[0] * columns + j) * depth], 0.0);
        for (Numbers scores = call(stages[2], {row[0], row[1], j}, product);
             auto [leader, score] : llvm::zip_equal(leaders, scores))
          leader.offer({score, j});
      }
      Numbers places;
      for (auto [k, leader] : llvm::enumerate(leaders))
        places.push_back(double(leader.result(op.getUnique() >> k & 1)));
      call(stages[3], row, places);
    });
  }

  void product(ssmc::GemmShape shape) {
    auto element = [&](BufferArgument matrix, std::array<int64_t, 5> index) -> double & {
      ArrayRef<int64_t> strides = matrix.strides();
      return at(matrix,
                std::inner_product(index.begin(), index.end(), strides.begin(), int64_t(0)));
    };
    forEachPoint({shape.batch, shape.m, shape.n}, [&](Point point) {
      auto [batch, m, n] = point;
      Numbers sums(stages.empty() ? 1 : stages[0].getBody()->getNumArguments());
      forEachPoint({int64_t(sums.size()), shape.outer, shape.k}, [&](Point term) {
        auto [group, outer, k] = term;
        sums[group] += element(buffers[0], {batch, outer, 0, m, k}) *
                       element(buffers[1], {batch, outer, group, k, n});
      });
      if (buffers.size() == 4)
        sums[0] += element(buffers[3], {0, 0, 0, m, n});
      if (stages.empty())
        element(buffers[2], {batch, 0, 0, m, n}) = sums[0];
      else
        call(stages[0], point, sums);
    });
  }

  void convolution(ssmc::ConvShape shape, ConvResult computes) {
    auto [batch, channels, inputs, taps, outputs, offset] = shape;
    // The factors y, u and k, in the order of ConvResult. The template computes one of them.
    std::array<Point, 3> extents{
        {{batch, channels, outputs}, {batch, channels, inputs}, {1, channels, taps}}};
    int made = int(computes);
    int first = made == 0 ? 1 : 0, second = made == 2 ? 1 : 2;
    Numbers a = gather(stages[0], extents[first]), b = gather(stages[1], extents[second]);
    Numbers result(countOf(extents[made]));
    forEachPoint({batch * channels, outputs, inputs}, [&](Point term) {
      auto [row, t, s] = term;
      int64_t tap = t + offset - s;
      Point where{row * outputs + t, row * inputs + s, row % channels * taps + tap};
      if (tap >= 0 && tap < taps)
        result[where[made]] += a[where[first]] * b[where[second]];
    });
    const double *next = result.data();
    forEachPoint(extents[made], [&](Point point) { call(stages[2], point, *next++); });
  }

  void compute(VandermondeLaunch op) {
    auto [rows, count, length] = op.getShape();
    Numbers modes = gather(stages[0], {1, rows, count});
    forEachPoint({1, rows, length}, [&](Point point) {
      Scalar sum;
      for (int64_t n : llvm::seq(count)) {
        const double *x = &modes[4 * (point[1] * count + n)];
        sum += Scalar(x[0], x[1]) * std::exp(Scalar(x[2], x[3]) * double(point[2]));
      }
      call(stages[1], point, sum.real());
    });
  }

  void compute(VandermondeAdjointLaunch op) {
    auto [rows, count, length] = op.getShape();
    Numbers signal = gather(stages[1], {1, rows, length});
    forEachPoint({1, rows, count}, [&](Point point) {
      Numbers x = call(stages[0], point);
      Scalar sum;
      for (int64_t l : llvm::seq(length))
        sum += signal[point[1] * length + l] * std::exp(Scalar(x[0], x[1]) * double(l));
      call(stages[2], point, {sum.real(), sum.imag()});
    });
  }

  void compute(DiagonalConvLaunch op) {
    auto [batch, channels, length, count] = op.getShape();
    int64_t direction = op.getReverse() ? -1 : 1;
    Numbers modes = gather(stages[0], {1, channels, count});
    Numbers u = gather(stages[1], {batch, channels, length});
    forEachPoint({batch, channels, length}, [&](Point point) {
      const double *row = &u[(point[0] * channels + point[1]) * length];
      const double *x = &modes[5 * point[1] * count];
      Scalar sum = x[4] * row[point[2]];
      for (int64_t n = 0; n < count; ++n, x += 5)
        for (int64_t s = point[2], lag = 0; s >= 0 && s < length; s -= direction, ++lag)
          sum += row[s] * Scalar(x[0], x[1]) * std::exp(Scalar(x[2], x[3]) * double(lag));
      call(stages[2], point, sum.real());
    });
  }

  void compute(DiagonalCorrLaunch op) {
    auto [batches, channels, length, count] = op.getShape();
    Point extents{batches, channels, length};
    Numbers y = gather(stages[1], extents), u = gather(stages[2], extents);
    forEachPoint({1, channels, count}, [&](Point point) {
      Numbers x = call(stages[0], point);
      Scalar plain, lagged;
      double atZero = 0;
      forEachPoint({batches, length, length}, [&](Point term) {
        auto [batch, t, s] = term;
        int64_t row = (batch * channels + point[1]) * length;
        if (s > t)
          return;
        Scalar share = y[row + t] * u[row + s] * std::exp(Scalar(x[0], x[1]) * double(t - s));
        plain += share;
        lagged += share * double(t - s);
        atZero += s == t ? share.real() : 0;
      });
      call(stages[3], point, {plain.real(), plain.imag(), lagged.real(), lagged.imag(), atZero});
    });
  }

  void compute(CauchyLaunch op) {
    auto [rows, sources, targets] = op.getShape();
    int power = int(op.getPower());
    forEachPoint({1, rows, targets}, [&](Point point) {
      Numbers z = call(stages[1], point), sums(stages[2].getBody()->getNumArguments());
      for (int64_t n : llvm::seq(sources)) {
        Numbers x = call(stages[0], {0, point[1], n});
        Scalar divisor = std::pow(Scalar(z[0] - x[0], z[1] - x[1]), power);
        for (size_t k = 0; k < sums.size(); k += 2) {
          Scalar term = Scalar(x[2 + k], x[3 + k]) / divisor;
          sums[k] += term.real();
          sums[k + 1] += term.imag();
        }
      }
      call(stages[2], point, sums);
    });
  }

  /// Calls `visit` with each cell of an ssmc::Sequence, in row-major order.
  void forEachCell(ChunkSizes shape, BufferArgument sequence, int64_t steps, int64_t features,
                   function_ref<void(double &)> visit) {
    ArrayRef<int64_t> strides = sequence.strides();
    forEachPoint({shape.batch * shape.heads, steps, features}, [&](Point p) {
      visit(at(sequence, p[0] / shape.heads * strides[0] + p[0] % shape.heads * strides[1] +
                             p[1] * strides[2] + p[2]));
    });
  }

  /// Applies `formula` to the first sequences, which have these steps and features, and the gates.
  Elements onChunks(ChunkSizes shape, ArrayRef<std::pair<int64_t, int64_t>> sizes,
                    function_ref<Elements(ArrayRef<const Scalar *>)> formula) {
    SmallVector<Elements> operands(sizes.size() + 3);
    for (auto [elements, size, sequence] : llvm::zip(operands, sizes, buffers))
      forEachCell(shape, sequence, size.first, size.second,
                  [&](double &x) { elements.emplace_back(x); });
    for (Numbers gates = gather(stages[0], {1, shape.batch * shape.heads, shape.length});
         auto [i, x] : llvm::enumerate(gates))
      operands[sizes.size() + i % 3].emplace_back(x);
    return formula(llvm::map_to_vector(operands, [](const Elements &x) { return x.data(); }));
  }

  void compute(MlstmStabiliserLaunch) {
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers made;
      for (size_t at = 0; at < given[0].size(); at += 2) {
        double input = given[0][at], kept = made.empty() ? input : given[0][at + 1] + made.back();
        made.push_back(std::isnan(kept) || kept > input ? kept : input);
      }
      return made;
    });
  }

  void compute(MlstmStatesLaunch op) {
    auto shape = std::bit_cast<ChunkSizes>(op.getShape());
    int64_t length = shape.length, dk = shape.depth, dv = shape.width;
    Elements states =
        onChunks(shape, {{length, dk}, {length, dv}, {dv + 1, dk}},
                 [&](auto operands) { return chunkStates(shape, op.getReverse(), operands); });
    const Scalar *next = states.data();
    forEachCell(shape, buffers[3], (shape.chunks() + 1) * (dv + 1), dk,
                [&](double &x) { x = next++->real(); });
  }

  void compute(MlstmReadLaunch op) {
    auto shape = std::bit_cast<ChunkSizes>(op.getShape());
    bool keys = op.getKeys(), reverse = op.getReverse();
    int64_t length = shape.length, depth = shape.depth, width = shape.width,
            sums = countSums(keys, reverse);
    std::pair states((shape.chunks() + 1) * ((keys ? depth : width) + 1), keys ? width : depth);
    Elements read = onChunks(
        shape, {{length, depth}, {length, depth}, {length, width}, {length, width}, states},
        [&](auto operands) { return chunkRead(shape, keys, reverse, operands); });
    forEachPoint({shape.batch * shape.heads, length, 1}, [&](Point step) {
      const Scalar *row = &read[(step[0] * length + step[1]) * (width + sums)];
      Numbers known(1);
      for (int64_t sum : llvm::seq(sums))
        known.push_back(row[width + sum].real());
      for (StageOp phase : llvm::drop_begin(stages, 2)) {
        Numbers own;
        for (int64_t e : llvm::seq(width)) {
          known[0] = row[e].real();
          combine(phase, own, call(phase, {step[0], step[1], e}, known));
        }
        known.append(own);
      }
      call(stages[1], step, known);
    });
  }

  /// The simulated process is alone, so a collective is a copy.
  void compute(ExchangeLaunch) {
    for (int64_t i : llvm::seq(countOf(buffers[2].getBuffer())))
      at(buffers[2], i) = at(buffers[1], i);
  }

  void compute(FftLaunch op) {
    auto [rows, size] = op.getShape();
    bool realIn = op.getKind() == FftKind::RealToComplex,
         realOut = op.getKind() == FftKind::ComplexToReal;
    int64_t bins = size / 2 + 1;
    int64_t inputs = realOut ? bins : size, outputs = realIn ? bins : size;
    double turn = (realOut || op.getKind() == FftKind::Inverse ? 2 : -2) * llvm::numbers::pi;
    forEachPoint({1, rows, outputs}, [&](Point point) {
      Scalar sum;
      for (int64_t t : llvm::seq(inputs)) {
        int64_t from = point[1] * inputs + t;
        Scalar x = realIn ? at(buffers[0], from)
                          : Scalar(at(buffers[0], 2 * from), at(buffers[0], 2 * from + 1));
        double copies = realOut && t > 0 && 2 * t != size ? 2 : 1;
        sum += x * std::polar(copies, turn * double(t * point[2] % size) / double(size));
      }
      sum *= op.getScale().convertToDouble();
      int64_t to = point[1] * outputs + point[2];
      at(buffers[1], realOut ? to : 2 * to) = sum.real();
      if (!realOut)
        at(buffers[1], 2 * to + 1) = sum.imag();
    });
  }
};

} // namespace

LogicalResult applyFormula(Simulator &memory, Launch launch) {
  return Formula(memory, launch).run();
}

} // namespace mlir::ssm
