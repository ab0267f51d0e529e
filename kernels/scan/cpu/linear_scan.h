// h[t] = a[t] h[t - 1] + b[t] along c1, or with Reverse from its last index to its first.
// initial(c0, 0, c2) gives h[-1], load gives a and then b, and store takes h[t], or with
// Exclusive h[t - 1]. A number has `Parts` values: its real part, and then any imaginary part.
//
// Layout:    where lines lie side by side, each lane of a vector has one. Otherwise a tile of one
//            line is cut into pieces, and each lane has a piece.
// Ownership: a thread has whole lines.
// Cost:      the stages' bytes, and a multiply-add for each step. Pieces take each step twice, and
//            transpose their operands and results.
#pragma once

#include "support/cpu/lines.h"
#include "support/cpu/vector.h"

#include "common/linear_scan.h"

namespace ssmc::cpu {
namespace linear {

using lines::tile_size;

/// The parts of a number lie `tile_size` apart.
template <class V, int Parts, class T>
SSMC_INLINE ScanNumber<V, Parts> number_at(const T *p) {
  ScanNumber<V, Parts> x;
  SSMC_UNROLL
  for (int k = 0; k < Parts; ++k)
    if constexpr (same<V, T>)
      x.part[k] = p[k * tile_size];
    else
      x.part[k] = load(p + k * tile_size);
  return x;
}

template <class V, int Parts, class T>
SSMC_INLINE void put_number(T *p, ScanNumber<V, Parts> x) {
  SSMC_UNROLL
  for (int k = 0; k < Parts; ++k)
    store(p + k * tile_size, x.part[k]);
}

/// Takes the step whose operands the load stage has given at `step`.
template <class V, int Parts, class T>
SSMC_INLINE void advance(ScanNumber<V, Parts> &h, const T *step) {
  h.advance(number_at<V, Parts>(step), number_at<V, Parts>(step + Parts * tile_size));
}

template <bool Reverse>
constexpr Index in_order(Index i, Index count) {
  return Reverse ? count - 1 - i : i;
}

/// Scans a whole tile. A first pass finds what each piece does to a state, which gives the state
/// before each, and a second takes the steps from there. It gives up if one of those states is not
/// finite, since a product of decays may have overflowed, or may hide a zero.
template <bool Reverse, class T, int Parts>
[[gnu::noinline]] bool scan_in_pieces(const T *given, ScanNumber<T, Parts> &h, T *made) {
  constexpr int pieces = lanes<T>, length = tile_size / pieces;
  alignas(64) T steps[2 * Parts * tile_size], states[Parts * tile_size];
  for (int k = 0; k < 2 * Parts; ++k)
    transpose_padded(given + k * tile_size, length, steps + k * tile_size, pieces, pieces, length);

  // The products are doubles. If the decay is constant, their rounding errors would all add up.
  double decays[Parts][pieces];
  for (int k = 0; k < Parts; ++k)
    for (double &decay : decays[k])
      decay = k == 0;
  const auto decay_of = [&](int piece) {
    ScanNumber<double, Parts> decay;
    for (int k = 0; k < Parts; ++k)
      decay.part[k] = decays[k][piece];
    return decay;
  };
  ScanNumber<Vector<T>, Parts> each{};
  for (int i = 0; i < length; ++i) {
    const T *const step = steps + in_order<Reverse>(i, length) * pieces;
    advance(each, step);
    SSMC_EACH (piece, FixedRun<pieces>{}) {
      const auto product =
          decay_of(piece) * number_at<T, Parts>(step + piece).template to<double>();
      for (int k = 0; k < Parts; ++k)
        decays[k][piece] = product.part[k];
    }
  }

  put_number(states, each);
  auto carried = h.template to<double>();
  bool finite = true;
  for (int i = 0; i < pieces; ++i) {
    const int piece = in_order<Reverse>(i, pieces);
    const auto input = number_at<T, Parts>(states + piece).template to<double>();
    for (int k = 0; k < Parts; ++k)
      finite &= __builtin_isfinite(states[k * tile_size + piece] = T(carried.part[k]));
    carried = input.plus_product(decay_of(piece), carried);
  }
  if (!finite)
    return false;

  each = number_at<Vector<T>, Parts>(states);
  for (int i = 0; i < length; ++i) {
    const Index at = in_order<Reverse>(i, length) * pieces;
    advance(each, steps + at);
    put_number(states + at, each);
  }
  for (int k = 0; k < Parts; ++k)
    transpose_padded(states + k * tile_size, pieces, made + k * tile_size, length, length, pieces);
  h = number_at<T, Parts>(made + in_order<Reverse>(tile_size - 1, tile_size));
  return true;
}

/// Scans the first `count` steps of a tile.
template <bool Reverse, class T, int Parts>
SSMC_INLINE void scan_tile(T *given, int count, ScanNumber<T, Parts> &h, T *made) {
  if (count > tile_size / 2) {
    for (int k = 0; k < 2 * Parts; ++k) // These steps leave the state as it is.
      for (int i = count; i < tile_size; ++i)
        given[k * tile_size + i] = k == 0;
    if (scan_in_pieces<Reverse>(given, h, made))
      return;
  }
  ScanNumber<T, Parts> state = h;
  for (int i = 0; i < count; ++i) {
    const Index at = in_order<Reverse>(i, count);
    advance(state, given + at);
    for (int k = 0; k < Parts; ++k)
      made[k * tile_size + at] = state.part[k];
  }
  h = state;
}

template <class T, int Parts, bool Reverse, bool Exclusive, class Initial, class Load, class Store>
Status along_lines(const Launch &launch, Extents extents, const Initial &initial, const Load &load,
                   const Store &store) {
  return lines::for_each_bundle<T>(launch, extents, 0, [=](lines::Bundle at, T *) {
    alignas(64) T given[2 * Parts * tile_size], room[Parts * tile_size + 2 * lanes<T>];
    // An exclusive scan stores from one place further back, where it puts the state before the
    // tile.
    T *const made = room + lanes<T>, *const stored = made + (!Exclusive ? 0 : Reverse ? 1 : -1);
    ScanNumber<T, Parts> h;
    initial(FixedRun<1>{}, at.c0, 0, 0, Nothing{}, Give<T>{h.part, 1});
    const Index tiles = ceil_div(extents.c1, tile_size);
    for (Index tile = 0; tile < tiles; ++tile) {
      const Index c1 = in_order<Reverse>(tile, tiles) * tile_size;
      const Run run{int(min(tile_size, extents.c1 - c1))};
      load(run, at.c0, c1, 0, Nothing{}, Give<T>{given, tile_size});
      const ScanNumber<T, Parts> before = h;
      scan_tile<Reverse>(given, run.count, h, made);
      for (int k = 0; Exclusive && k < Parts; ++k)
        stored[k * tile_size + in_order<Reverse>(0, run.count)] = before.part[k];
      store(run, at.c0, c1, 0, Take<T>{stored, tile_size}, Nothing{});
    }
  });
}

template <class T, int Parts, bool Reverse, bool Exclusive, class Initial, class Load, class Store>
Status across_lines(const Launch &launch, Extents extents, const Initial &initial, const Load &load,
                    const Store &store) {
  if (launch.measuring(0))
    return nullptr;
  // Threads share out strips of lines, so that even one element of the batch keeps them all busy.
  constexpr Index strip = 16;
  const Index row = round_up(extents.c2, strip);
  const int parts =
      count_parts(launch, extents.c0 * extents.c1 * extents.c2, extents.c0 * row / strip);
  parallel(launch, parts, [=](int part) {
    const Load source = load; // Local copies cannot alias the stages' stores.
    const Store sink = store;
    alignas(64) T given[2 * Parts * tile_size] = {}, states[Parts * tile_size] = {};
    for (Range left = share(extents.c0 * row, part, parts, strip); left.size() > 0;) {
      const Index c0 = left.begin / row, c2 = left.begin % row;
      const Run run{int(min(min(tile_size, left.size()), extents.c2 - c2))};
      left.begin += round_up(run.count, strip);
      initial(run, c0, 0, c2, Nothing{}, Give<T>{states, tile_size});
      for (Index i = 0; i < extents.c1; ++i) {
        const Index c1 = in_order<Reverse>(i, extents.c1);
        source(run, c0, c1, c2, Nothing{}, Give<T>{given, tile_size});
        if constexpr (Exclusive)
          sink(run, c0, c1, c2, Take<T>{states, tile_size}, Nothing{});
        for (int line = 0; line < run.count; line += lanes<T>) {
          auto h = number_at<Vector<T>, Parts>(states + line);
          advance(h, given + line);
          put_number(states + line, h);
        }
        if constexpr (!Exclusive)
          sink(run, c0, c1, c2, Take<T>{states, tile_size}, Nothing{});
      }
    }
  });
  return nullptr;
}

} // namespace linear

template <class T, int Parts, bool Reverse, bool Exclusive, class Initial, class Load, class Store>
Status linear_scan(const Launch &launch, Extents extents, const Initial &initial, const Load &load,
                   const Store &store) {
  if constexpr (Load::inner == 1)
    return linear::along_lines<T, Parts, Reverse, Exclusive>(launch, extents, initial, load, store);
  else
    return linear::across_lines<T, Parts, Reverse, Exclusive>(launch, extents, initial, load,
                                                              store);
}

} // namespace ssmc::cpu
