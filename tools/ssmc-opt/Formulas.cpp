#include "tools/ssmc-opt/Formulas.h"

#include "dialect/ops/recurrence/Mlstm.h"
#include "tools/ssmc-opt/Launch.h"

#include "common/ranking.h"

#include "llvm/ADT/StringSwitch.h"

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
    if (stage.getCombine() == "Sum")
      total += x;
    else if (stage.getCombine() == "Product")
      total *= x;
    else if (std::isnan(x) || (stage.getCombine() == "Max" ? x > total : x < total))
      total = x;
  }
}

class Formula : Launch {
public:
  Formula(Simulator &memory, KernelOp kernel) : Launch(memory, kernel) {}

  LogicalResult run() {
    auto formula = llvm::StringSwitch<void (Formula::*)()>(kernel.getAlgorithm())
                       .Cases({"map", "transpose"}, &Formula::pipe)
                       .Case("reduce_rows", &Formula::reduceRows)
                       .Case("reduce_columns", &Formula::reduceColumns)
                       .Cases({"gemm", "mma_gemm", "matmul"}, &Formula::product)
                       .Cases({"long_conv", "library_conv", "tensor_conv"}, &Formula::convolution)
                       .Case("diagonal_conv", &Formula::diagonalConv)
                       .Case("diagonal_corr", &Formula::diagonalCorr)
                       .Case("cauchy", &Formula::cauchy)
                       .Case("vandermonde", &Formula::vandermonde)
                       .Case("vandermonde_adjoint", &Formula::vandermondeAdjoint)
                       .Case("mlstm_stabiliser", &Formula::mlstmStabiliser)
                       .Case("mlstm_states", &Formula::mlstmStates)
                       .Case("mlstm_read", &Formula::mlstmRead)
                       .Cases({"scatter", "short_scatter", "segment_sum"}, &Formula::scatter)
                       .Case("search", &Formula::search)
                       .Case("scan", &Formula::scan)
                       .Cases({"argsort", "short_argsort"}, &Formula::argsort)
                       .Case("exchange", &Formula::exchangeAlone)
                       .Case("fft", &Formula::fourier)
                       .Case("in_tiles", &Formula::asOneTile)
                       .Default(nullptr);
    if (!formula)
      return kernel.emitOpError("names no template");
    if (!kernel.condition() || at(kernel.condition(), 0) != 0)
      (this->*formula)();
    return broken.empty() ? success() : kernel.emitOpError(broken);
  }

private:
  StringRef parameter(unsigned i) { return cast<StringAttr>(kernel.getParameters()[i]).getValue(); }

  /// All that a stage gives, as rows along c2.
  Numbers gather(StageOp stage, Point extents) {
    Numbers all;
    forEachPoint(extents, [&](Point point) { all.append(call(stage, point)); });
    return all;
  }

  void asOneTile() {
    for (KernelOp inner : kernel.getOps<KernelOp>())
      if (failed(applyFormula(memory, inner)))
        broken = "holds a faulty launch";
  }

  void pipe() {
    forEachPoint({shape[0], shape[1], shape[2]}, [&](Point point) {
      Numbers values;
      for (StageOp stage : stages)
        values = call(stage, point, values);
    });
  }

  void reduceRows() {
    for (int64_t row : llvm::seq(shape[0])) {
      Numbers totals;
      for (StageOp phase : llvm::drop_begin(stages)) {
        Numbers own;
        forEachPoint({1, shape[1], shape[2]},
                     [&](Point p) { combine(phase, own, call(phase, {row, p[1], p[2]}, totals)); });
        totals.append(own);
      }
      call(stages[0], {row, 0, 0}, totals);
    }
  }

  void reduceColumns() {
    forEachPoint({shape[0], 1, shape[2]}, [&](Point column) {
      Numbers totals;
      for (int64_t row : llvm::seq(shape[1]))
        combine(stages[0], totals, call(stages[0], {column[0], row, column[2]}));
      call(stages[1], column, totals);
    });
  }

  /// Stores, with the last stage, what `work` makes of each line of the stages before it.
  void forEachLine(function_ref<Numbers(ArrayRef<Numbers>)> work) {
    forEachPoint({shape[0], 1, shape[2]}, [&](Point line) {
      SmallVector<Numbers> given(stages.size() - 1);
      for (auto [numbers, stage] : llvm::zip(given, stages))
        for (int64_t i : llvm::seq(shape[1]))
          numbers.append(call(stage, {line[0], i, line[2]}));
      for (Numbers made = work(given); auto [i, x] : llvm::enumerate(made))
        call(stages.back(), {line[0], int64_t(i), line[2]}, x);
    });
  }

  void scatter() {
    double extreme = parameter(0) == "int64_t" ? std::nextafter(0x1p63, 0) : INFINITY;
    std::optional<StringRef> how = stages[1].getCombine();
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers made(params[1].getInts()[0], how == "Sum" ? 0 : how == "Max" ? -extreme : extreme);
      for (auto [index, x] : llvm::zip_equal(given[0], given[1]))
        if (index >= 0 && index < double(made.size())) {
          Numbers total{made[size_t(index)]};
          combine(stages[1], total, x);
          made[size_t(index)] = total[0];
        }
      return made;
    });
  }

  void scan() {
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers total, made;
      for (double x : given[0]) {
        combine(stages[0], total, x);
        made.append(total);
      }
      return made;
    });
  }

  void argsort() {
    double sign = parameter(1) == "true" ? -1 : 1;
    forEachLine([&](ArrayRef<Numbers> given) {
      auto key = [&](double i) {
        double x = given[0][size_t(i)];
        return std::pair(sign * std::isnan(x), std::isnan(x) ? 0 : sign * x);
      };
      Numbers order(given[0].size());
      std::iota(order.begin(), order.end(), 0.0);
      llvm::stable_sort(order, [&](double i, double j) { return key(i) < key(j); });
      order.resize(params[1].getInts()[0]);
      return order;
    });
  }

  void search() {
    int unique = std::stoi(parameter(1).str());
    Numbers codes = gather(stages[1], {shape[0], shape[2], shape[3]});
    Numbers queries = gather(stages[0], {shape[0], shape[1], shape[3]});
    forEachPoint({shape[0], shape[1], 1}, [&](Point row) {
      SmallVector<ssmc::Leader<double>> leaders(stages[3].getBody()->getNumArguments());
      const double *query = &queries[(row[0] * shape[1] + row[1]) * shape[3]];
      for (int64_t j : llvm::seq(shape[2])) {
        double product = std::inner_product(query, query + shape[3],
                                            &codes[(row[0] * shape[2] + j) * shape[3]], 0.0);
        for (Numbers scores = call(stages[2], {row[0], row[1], j}, product);
             auto [leader, score] : llvm::zip_equal(leaders, scores))
          leader.offer({score, j});
      }
      Numbers places;
      for (auto [k, leader] : llvm::enumerate(leaders))
        places.push_back(double(leader.result(unique >> k & 1)));
      call(stages[3], row, places);
    });
  }

  void product() {
    auto element = [&](ParamOp matrix, std::array<int64_t, 5> index) -> double & {
      ArrayRef<int64_t> strides = matrix.getInts();
      if ((strides[3] != 1 && strides[4] != 1) || *llvm::min_element(strides) < 0)
        broken = "has a matrix that a BLAS cannot take";
      return at(matrix,
                std::inner_product(index.begin(), index.end(), strides.begin(), int64_t(0)));
    };
    forEachPoint({shape[0], shape[1], shape[2]}, [&](Point point) {
      auto [batch, m, n] = point;
      Numbers sums(stages.empty() ? 1 : stages[0].getBody()->getNumArguments());
      forEachPoint({int64_t(sums.size()), shape[4], shape[3]}, [&](Point term) {
        auto [group, outer, k] = term;
        sums[group] += element(params[1], {batch, outer, 0, m, k}) *
                       element(params[2], {batch, outer, group, k, n});
      });
      if (stages.empty() && params.size() - kernel.getConditional() > 4) {
        ArrayRef<int64_t> strides = params[4].getInts();
        sums[0] += at(params[4], m * strides[3] + n * strides[4]);
      }
      if (stages.empty())
        element(params[3], {batch, 0, 0, m, n}) = sums[0];
      else
        call(stages[0], point, sums);
    });
  }

  void convolution() {
    int64_t batch = shape[0], channels = shape[1], offset = shape[5];
    // The factors y, u and k, of which the template makes one.
    std::array<Point, 3> extents{
        {{batch, channels, shape[4]}, {batch, channels, shape[2]}, {1, channels, shape[3]}}};
    int made = parameter(1).ends_with("Output") ? 0 : parameter(1).ends_with("Input") ? 1 : 2;
    int first = made == 0 ? 1 : 0, second = made == 2 ? 1 : 2;
    Numbers a = gather(stages[0], extents[first]), b = gather(stages[1], extents[second]);
    Numbers result(countOf(extents[made]));
    forEachPoint({batch * channels, shape[4], shape[2]}, [&](Point term) {
      auto [row, t, s] = term;
      int64_t tap = t + offset - s;
      Point where{row * shape[4] + t, row * shape[2] + s, row % channels * shape[3] + tap};
      if (tap >= 0 && tap < shape[3])
        result[where[made]] += a[where[first]] * b[where[second]];
    });
    const double *next = result.data();
    forEachPoint(extents[made], [&](Point point) { call(stages[2], point, *next++); });
  }

  void vandermonde() {
    Numbers modes = gather(stages[0], {1, shape[0], shape[1]});
    forEachPoint({1, shape[0], shape[2]}, [&](Point point) {
      Scalar sum;
      for (int64_t n : llvm::seq(shape[1])) {
        const double *x = &modes[4 * (point[1] * shape[1] + n)];
        sum += Scalar(x[0], x[1]) * std::exp(Scalar(x[2], x[3]) * double(point[2]));
      }
      call(stages[1], point, sum.real());
    });
  }

  void vandermondeAdjoint() {
    Numbers signal = gather(stages[1], {1, shape[0], shape[2]});
    forEachPoint({1, shape[0], shape[1]}, [&](Point point) {
      Numbers x = call(stages[0], point);
      Scalar sum;
      for (int64_t l : llvm::seq(shape[2]))
        sum += signal[point[1] * shape[2] + l] * std::exp(Scalar(x[0], x[1]) * double(l));
      call(stages[2], point, {sum.real(), sum.imag()});
    });
  }

  void diagonalConv() {
    int64_t length = shape[2], direction = parameter(1) == "true" ? -1 : 1;
    Numbers modes = gather(stages[0], {1, shape[1], shape[3]});
    Numbers u = gather(stages[1], {shape[0], shape[1], length});
    forEachPoint({shape[0], shape[1], length}, [&](Point point) {
      const double *row = &u[(point[0] * shape[1] + point[1]) * length];
      const double *x = &modes[5 * point[1] * shape[3]];
      Scalar sum = x[4] * row[point[2]];
      for (int64_t n = 0; n < shape[3]; ++n, x += 5)
        for (int64_t s = point[2], lag = 0; s >= 0 && s < length; s -= direction, ++lag)
          sum += row[s] * Scalar(x[0], x[1]) * std::exp(Scalar(x[2], x[3]) * double(lag));
      call(stages[2], point, sum.real());
    });
  }

  void diagonalCorr() {
    Point extents{shape[0], shape[1], shape[2]};
    Numbers y = gather(stages[1], extents), u = gather(stages[2], extents);
    forEachPoint({1, shape[1], shape[3]}, [&](Point point) {
      Numbers x = call(stages[0], point);
      Scalar plain, lagged;
      double atZero = 0;
      forEachPoint({shape[0], shape[2], shape[2]}, [&](Point term) {
        auto [batch, t, s] = term;
        int64_t row = (batch * shape[1] + point[1]) * shape[2];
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

  void cauchy() {
    int power = std::stoi(parameter(1).str());
    forEachPoint({1, shape[0], shape[2]}, [&](Point point) {
      Numbers z = call(stages[1], point), sums(stages[2].getBody()->getNumArguments());
      for (int64_t n : llvm::seq(shape[1])) {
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

  ChunkSizes chunkSizes() { return {shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]}; }

  /// Calls `visit` with each cell of an ssmc::Sequence, in row-major order.
  void forEachCell(ParamOp sequence, int64_t steps, int64_t features,
                   function_ref<void(double &)> visit) {
    ArrayRef<int64_t> strides = sequence.getInts();
    forEachPoint({shape[0] * shape[1], steps, features}, [&](Point p) {
      visit(at(sequence, p[0] / shape[1] * strides[0] + p[0] % shape[1] * strides[1] +
                             p[1] * strides[2] + p[2]));
    });
  }

  /// Applies `formula` to the first sequences, which have these steps and features, and the gates.
  Elements onChunks(ArrayRef<std::pair<int64_t, int64_t>> sizes,
                    function_ref<Elements(ArrayRef<const Scalar *>)> formula) {
    SmallVector<Elements> operands(sizes.size() + 3);
    for (auto [elements, size, sequence] : llvm::zip(operands, sizes, llvm::drop_begin(params)))
      forEachCell(sequence, size.first, size.second, [&](double &x) { elements.emplace_back(x); });
    for (Numbers gates = gather(stages[0], {1, shape[0] * shape[1], shape[2]});
         auto [i, x] : llvm::enumerate(gates))
      operands[sizes.size() + i % 3].emplace_back(x);
    return formula(llvm::map_to_vector(operands, [](const Elements &x) { return x.data(); }));
  }

  void mlstmStabiliser() {
    forEachLine([&](ArrayRef<Numbers> given) {
      Numbers made;
      for (size_t at = 0; at < given[0].size(); at += 2) {
        double input = given[0][at], kept = made.empty() ? input : given[0][at + 1] + made.back();
        made.push_back(std::isnan(kept) || kept > input ? kept : input);
      }
      return made;
    });
  }

  void mlstmStates() {
    int64_t length = shape[2], dk = shape[3], dv = shape[4];
    Elements states = onChunks({{length, dk}, {length, dv}, {dv + 1, dk}}, [&](auto operands) {
      return chunkStates(chunkSizes(), parameter(0) == "true", operands);
    });
    const Scalar *next = states.data();
    forEachCell(params[4], (chunkSizes().chunks() + 1) * (dv + 1), dk,
                [&](double &x) { x = next++->real(); });
  }

  void mlstmRead() {
    bool keys = parameter(0) == "true", reverse = parameter(1) == "true";
    int64_t length = shape[2], depth = shape[3], width = shape[4], sums = countSums(keys, reverse);
    std::pair states((chunkSizes().chunks() + 1) * ((keys ? depth : width) + 1),
                     keys ? width : depth);
    Elements read =
        onChunks({{length, depth}, {length, depth}, {length, width}, {length, width}, states},
                 [&](auto operands) { return chunkRead(chunkSizes(), keys, reverse, operands); });
    forEachPoint({shape[0] * shape[1], length, 1}, [&](Point step) {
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

  void exchangeAlone() {
    for (int64_t i : llvm::seq(countOf(params[3].getBuffer())))
      at(params[3], i) = at(params[2], i);
  }

  void fourier() {
    bool realIn = parameter(1).ends_with("RealToComplex"),
         realOut = parameter(1).ends_with("ToReal");
    int64_t size = shape[1], bins = size / 2 + 1;
    int64_t inputs = realOut ? bins : size, outputs = realIn ? bins : size;
    double turn = (realOut || parameter(1).ends_with("Inverse") ? 2 : -2) * llvm::numbers::pi;
    forEachPoint({1, shape[0], outputs}, [&](Point point) {
      Scalar sum;
      for (int64_t t : llvm::seq(inputs)) {
        int64_t from = point[1] * inputs + t;
        Scalar x = realIn ? at(params[2], from)
                          : Scalar(at(params[2], 2 * from), at(params[2], 2 * from + 1));
        double copies = realOut && t > 0 && 2 * t != size ? 2 : 1;
        sum += x * std::polar(copies, turn * double(t * point[2] % size) / double(size));
      }
      sum *= params[1].getRealAttr().getValueAsDouble();
      int64_t to = point[1] * outputs + point[2];
      at(params[3], realOut ? to : 2 * to) = sum.real();
      if (!realOut)
        at(params[3], 2 * to + 1) = sum.imag();
    });
  }
};

} // namespace

LogicalResult applyFormula(Simulator &memory, KernelOp kernel) {
  return Formula(memory, kernel).run();
}

} // namespace mlir::ssm
