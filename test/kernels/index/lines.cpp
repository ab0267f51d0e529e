// scatter, segment_sum, scan and argsort, against plain loops.
#include "../reduction/reduction.h"

#include SSMC_HEADER(index, argsort)
#include SSMC_HEADER(recurrence, scan)
#include SSMC_HEADER(index, scatter)
#include SSMC_HEADER(index, segment_sum)

#ifdef __CUDACC__
#include "index/cuda/short_argsort.h"
#include "index/cuda/short_scatter.h"
#endif

#include <algorithm>
#include <numeric>

namespace ssmc::test {
namespace {

/// What `work` makes of each line of `x`, given its c0 and c2, as `length` values in their place.
template <class T, class Work>
Doubles by_lines(const Tensor<T> &x, Index length, Work work) {
  const Extents e = x.extents;
  Doubles all(e.c0 * length * e.c2);
  for (Index c0 = 0; c0 < e.c0; ++c0)
    for (Index c2 = 0; c2 < e.c2; ++c2) {
      Doubles line(e.c1);
      for (Index c1 = 0; c1 < e.c1; ++c1)
        line[c1] = x(c0, c1, c2);
      line = work(line, c0, c2);
      for (Index c1 = 0; c1 < length; ++c1)
        all[(c0 * length + c1) * e.c2 + c2] = line[c1];
    }
  return all;
}

template <class T, Combine How, int Inner>
void check_scatter(Extents e, Index targets) {
  describe("scatter", {sizeof(T), Index(How), e.c0, e.c1, e.c2, targets});
  const Tensor<T> x(e, Inner);
  const Tensor<Index> where(e, Inner);
  fill_for_reduction<How>(x, false);
  where.randomise(0.6 * double(targets) + 2, 0.5 * double(targets)); // Some are out of range.
  const Doubles want = by_lines(x, targets, [&](const Doubles &line, Index c0, Index c2) {
    Doubles totals(targets, How == Combine::Sum ? 0 : -INFINITY);
    for (Index c1 = 0; c1 < e.c1; ++c1)
      if (const Index j = where.at(c0, c1, c2); j >= 0 && j < targets)
        totals[j] = reduce(How, {totals[j], line[c1]}, 2, 1)[0];
    return totals;
  });
  check_stores<T, Inner>({e.c0, targets, e.c2}, want, tolerance<T>(1e-6, 0),
                         [&](const Launch &launch, auto store) {
                           return target::scatter<T>(launch, e, targets, Load<Index, Inner>{where},
                                                     Load<T, Inner, 1, How>{x}, store);
                         });
#ifdef __CUDACC__
  if (e.c1 <= longest_short_scatter)
    check_stores<T, Inner>(
        {e.c0, targets, e.c2}, want, tolerance<T>(1e-6, 0), [&](const Launch &launch, auto store) {
          return cuda::short_scatter<T>(launch, e, targets, Load<Index, Inner>{where},
                                        Load<T, Inner, 1, How>{x}, store);
        });
#endif
}

template <class T>
void check_segment_sum(Extents e, Index targets) {
  describe("segment_sum", {sizeof(T), e.c0, e.c1, e.c2, targets});
  const Tensor<T> x(e);
  const Tensor<Index> where({e.c0, e.c1, 1}, 1);
  fill_for_reduction<Combine::Sum>(x, false);
  where.randomise(0.6 * double(targets) + 2, 0.5 * double(targets));
  const Doubles want = by_lines(x, targets, [&](const Doubles &line, Index c0, Index) {
    Doubles totals(targets);
    for (Index c1 = 0; c1 < e.c1; ++c1)
      if (const Index j = where.at(c0, c1, 0); j >= 0 && j < targets)
        totals[j] += line[c1];
    return totals;
  });
  check_stores<T>({e.c0, targets, e.c2}, want, tolerance<T>(2e-6, 1e-14),
                  [&](const Launch &launch, auto store) {
                    return target::segment_sum<T>(launch, e, targets, Load<Index, 1>{where},
                                                  Load<T>{x}, store);
                  });
}

template <class T, int Inner>
void check_scan(Extents e) {
  describe("scan", {sizeof(T), e.c0, e.c1, e.c2});
  const Tensor<T> x(e, Inner);
  fill_for_reduction<Combine::Sum>(x, false);
  const Doubles want = by_lines(x, e.c1, [](Doubles line, Index, Index) {
    std::partial_sum(line.begin(), line.end(), line.begin());
    return line;
  });
  check_stores<T, Inner>(e, want, tolerance<T>(1e-7, 1e-14), [&](const Launch &launch, auto store) {
    return target::scan<T>(launch, e, Load<T, Inner>{x}, store);
  });
}

/// The values are whole numbers up to `spread`, so a small one makes many ties.
template <class T, bool Descending>
void check_argsort(Extents e, Index count, double spread = 20) {
  describe("argsort", {sizeof(T), Descending, e.c0, e.c1, count});
  const Tensor<T> x(e, 1);
  const double special[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0};
  for (Index i = 0; i < x.size; ++i)
    x.data()[i] = T(i % 97 == 3 && !std::is_integral_v<T> ? special[i / 97 % 6]
                                                          : std::round(spread * draw()));
  const Doubles want = by_lines(x, count, [](const Doubles &line, Index, Index) {
    const auto key = [&](double i) {
      const double value = line[size_t(i)], sign = Descending ? -1 : 1;
      return std::pair(sign * std::isnan(value), std::isnan(value) ? 0 : sign * value);
    };
    Doubles order(line.size());
    std::iota(order.begin(), order.end(), 0.0);
    std::stable_sort(order.begin(), order.end(),
                     [&](double i, double j) { return key(i) < key(j); });
    return order;
  });
  check_stores<Index, 1>({e.c0, count, 1}, want, 0, [&](const Launch &launch, auto store) {
#ifdef __CUDACC__
    if (count <= longest_short_sort)
      return cuda::short_argsort<T, Descending>(launch, e, count, Load<T, 1>{x}, store);
#endif
    return target::argsort<T, Descending>(launch, e, count, Load<T, 1>{x}, store);
  });
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Extents e : {Extents{1, 1, 1}, {1, 3001, 1}, {70, 300, 1}, {301, 5, 1}}) {
    check_scatter<float, Combine::Sum, 1>(e, 311);
    check_scatter<double, Combine::Max, 1>(e, 3);
    check_scan<float, 1>(e);
    check_argsort<float, false>(e, e.c1);
    check_argsort<Index, true>(e, e.c1, 1e12);
  }
  // The first few of a line, in one round of selection and in several; then long lines, whole.
  for (const double spread : {3.0, 1e6})
    for (const auto [lines, length, count] : {Extents{7, 100, 9},
                                              {3, 129, 1},
                                              {2, 2600, 128},
                                              {3, 700, 130},
                                              {2, 9000, 2048},
                                              {13, 4099, 4099},
                                              {1, 5000, 2049}})
      check_argsort<float, false>({lines, length, 1}, count, spread);
  check_argsort<Index, true>({2, 1100, 1}, 40, 1e12);
  check_argsort<Index, true>({2, 4200, 1}, 4200, 1e12);
  // Lines that are cut into sections; indices that are sorted in several pieces.
  check_scan<float, 1>({2, 70001, 1});
  check_scan<float, 2>({1, 2100, 37});
  check_scatter<float, Combine::Sum, 1>({40, 50, 1}, 3000);
  if (!on_cpu) // Segments that reach the second level of the tree.
    check_scatter<float, Combine::Sum, 1>({2, 70000, 1}, 3);
  for (const Extents e : {Extents{1, 1, 2}, {2, 9, 21}, {3, 41, 301}, {5, 300, 3}}) {
    check_scatter<float, Combine::Sum, 2>(e, 7);
    check_scatter<Index, Combine::Sum, 2>(e, 1);
    check_segment_sum<double>(e, 37);
    check_scan<Index, 2>(e);
    check_scan<float, 2>(e);
  }
  check_segment_sum<float>({2, 4500, 9}, 21);
  check_segment_sum<float>({1, 2100, 530}, on_cpu ? 1500 : 100);
  check_segment_sum<float>({1, 9000, 5}, 1);
  return report();
}
