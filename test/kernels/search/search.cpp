// search, against a plain loop in float64.
#include "../harness.h"

#include SSMC_HEADER(search, search)

#include <algorithm>

namespace ssmc::test {
namespace {

/// The nearest code, and the one of least product among those that a mask leaves.
template <class T>
struct Scores {
  static constexpr int inner = on_cpu ? 1 : 2, inputs = 1, outputs = 2, width = 4;
  static constexpr Combine combine = Combine::Sum;
  View<T> lengths; ///< The squared length of each code.

  template <class U>
  static SSMC_ANYWHERE U of(int score, U product, U length, Index query, Index code) {
    if (score == 0)
      return 2 * product - length;
    return (query + code) % 3 == 0 || query % 50 == 7 ? -U(INFINITY) : -product;
  }

  template <class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index batch, Index c1, Index c2, In in, Out out) const {
    SSMC_EACH (v, run) {
      const Index query = c1 + (inner == 1 ? v : 0), code = c2 + (inner == 2 ? v : 0);
      out(0, v, of<T>(0, in(0, v), *lengths.at(0, batch, code, 0), query, code));
      out(1, v, of<T>(1, in(0, v), 0, query, code));
    }
  }
};

enum class Data {
  Spread,
  Alike,   ///< The codes differ by less than float16 can tell.
  Tied,    ///< Small integers, whose products are exact.
  Extreme, ///< Far beyond the range of float16, in both directions.
  Broken,  ///< Tied, with a NaN among the queries and one among the last batch's codes.
};

template <class T>
void fill(const Tensor<T> &queries, const Tensor<T> &codes, Data data) {
  queries.randomise(data == Data::Extreme ? 1e12 : 1);
  codes.randomise(data == Data::Alike     ? 2e-4
                  : data == Data::Extreme ? 1e-11
                                          : 1,
                  data == Data::Alike ? 0.3 : 0);
  if (data == Data::Tied || data == Data::Broken)
    for (const Tensor<T> *tensor : {&queries, &codes})
      for (Index i = 0; i < tensor->size; ++i)
        tensor->data()[i] = std::round(tensor->data()[i]);
  if (data == Data::Broken)
    queries.at(0, 1, 0) = codes.at(codes.extents.c0 - 1, codes.extents.c1 / 2, 0) = NAN;
}

struct Row {
  Doubles scores;
  double rounding = 0;

  /// Whether `found` is what ssm.argmax gives, or as good but for rounding.
  bool accepts(Index found, bool unique, bool exact) const {
    const auto best = std::max_element(scores.begin(), scores.end(), below<double>);
    const bool tied = std::isnan(*best) || std::count(scores.begin(), scores.end(), *best) > 1;
    if (exact || std::isinf(*best))
      return found == (unique && tied ? -1 : best - scores.begin());
    const auto close = [&](double score) { return score >= *best - rounding; };
    if (found < 0)
      return unique && std::count_if(scores.begin(), scores.end(), close) > 1;
    return found < Index(scores.size()) && close(scores[found]);
  }
};

template <class T, unsigned Unique>
void check(SearchShape s, Data data) {
  describe("search", {sizeof(T), Unique, s.batch, s.queries, s.codes, s.depth, Index(data)});
  const Tensor<T> queries({s.batch, s.queries, s.depth}), codes({s.batch, s.codes, s.depth});
  const Tensor<T> lengths({s.batch, s.codes, 1});
  fill(queries, codes, data);
  const auto dot = [&](const Tensor<T> &left, Index batch, Index line, Index code, auto each) {
    double sum = 0;
    for (Index k = 0; k < s.depth; ++k)
      sum += each(left(batch, line, k) * codes(batch, code, k));
    return sum;
  };
  const auto plain = [](double x) { return x; };
  for (Index i = 0; i < lengths.size; ++i)
    lengths.data()[i] = T(dot(codes, i / s.codes, i % s.codes, i % s.codes, plain));
  const auto row_of = [&](int score, Index batch, Index query) {
    Row row;
    for (Index code = 0; code < s.codes; ++code) {
      const double length = lengths(batch, code, 0);
      const double size = dot(queries, batch, query, code, [](double x) { return std::abs(x); });
      row.scores.push_back(
          Scores<T>::of(score, dot(queries, batch, query, code, plain), length, query, code));
      row.rounding = std::max(row.rounding, tolerance<T>(5e-7, 1e-15) * (2 * size + length));
    }
    return row;
  };

  for (const Threads threads : thread_counts()) {
    const Result<Index, 2, 2> result({s.batch, s.queries, 1});
    run(threads, [&](const Launch &launch) {
      return target::search<T, Unique>(launch, s, Load<T>{queries}, Load<T>{codes},
                                       Scores<T>{lengths}, result.stage());
    });
    const Doubles found = result.tensor.values();
    result.check(found, 0); // Each is stored once, and goes into the digest.
    Index wrong = 0, next = 0;
    for (const int score : {0, 1})
      for (Index line = 0; line < s.batch * s.queries; ++line)
        wrong += !row_of(score, line / s.queries, line % s.queries)
                      .accepts(Index(found[next++]), Unique >> unsigned(score) & 1U,
                               data == Data::Tied || data == Data::Broken);
    expect(wrong == 0, "wrong places", double(wrong));
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Data data : {Data::Spread, Data::Alike, Data::Tied, Data::Extreme, Data::Broken}) {
    check<float, 2>({2, 131, 150, 5}, data);
    check<float, 2>({1, 9, 2100, 24}, data);
    if (on_cpu) // Large enough to be screened in int16.
      check<float, 2>({2, 37, 700, 115}, data);
    check<double, 1>({3, 10, 17, 3}, data);
  }
  check<float, 2>({1, 1, 1, 1}, Data::Spread);
  check<float, 2>({1, on_cpu ? 700 : 3, 70, 601}, Data::Spread);
  if (on_cpu)
    check<float, 2>({1, 20, 260, 801}, Data::Spread);
  return report();
}
