// The run-time description of each template's problem. docs/kernels.md gives the formulas.
#pragma once

#include "common/launch.h"
#include "common/random.h"

namespace ssmc {

/// The extents of a stage's three coordinates.
struct Extents {
  Index c0, c1, c2;
};

enum class Combine { Sum, Max, Min, Product };

struct GemmShape {
  Index batch, m, n, k;
  Index outer; ///< A second, outer level of the summed index, for sums over (batch, time).
};

/// Strides are in elements, and may be zero or negative unless a template says otherwise.
template <class T>
struct Matrix {
  T *data;
  Index batch, outer, group, row, column;
};

/// The three convolution templates are the partial derivatives of
///   sum over b, h, t, s of  y[b,h,t] * u[b,h,s] * k[h, t + offset - s],
/// where a tap outside [0, taps) is zero. `offset` is at least zero and below inputs + taps - 1.
struct ConvShape {
  Index batch, channels;
  Index inputs;  ///< The length of u.
  Index taps;    ///< The length of k.
  Index outputs; ///< The length of y.
  Index offset;
};

/// Which factor of that sum a convolution template computes from the other two.
enum class ConvResult { Output, Input, Filter };

/// How a filter slides along one axis. At element p of y, tap t reads element
/// p * stride - padding + t * dilation of x, which is zero outside its bounds.
struct WindowAxis {
  Index x, y; ///< The lengths of the two signals.
  Index taps, stride, padding, dilation;
};

/// A convolution with a short filter w[groups * outputs][inputs][row taps][column taps]. Along one
/// axis, it has a single row.
struct WindowShape {
  Index batch, groups;
  Index inputs, outputs; ///< The channels of x and of y in each group.
  WindowAxis rows, columns;
};

/// Each heads / key_heads heads of queries share their keys and values. `depth` counts the features
/// of a query or a key, and `width` those of a value.
struct AttentionShape {
  Index batch, heads, key_heads, queries, keys, depth, width;
};

struct VandermondeShape {
  Index rows, modes, length;
};

struct DiagonalShape {
  Index batch, channels, length, modes;
};

/// The sequences that in_tiles divides into tiles of time.
struct TileShape {
  Index batch, length, channels;
  Index local_bytes; ///< The bytes for each step of all buffers that hold only one tile.
};

/// How in_tiles slices a launch: which of its three coordinates is the batch and which is time (one
/// may be both), and how many indices along `time` make one step.
struct Cut {
  Index batch, time, per_step;
};

/// The rows of a loop that do not depend on each other.
struct RowShares {
  Index rows;
  Index row_bytes, shared_bytes; ///< What a step touches for one row, and for all rows alike.
};

/// The largest `count` of short_argsort, and the longest line that suits short_scatter.
constexpr Index longest_short_sort = 128, longest_short_scatter = 16;

struct SearchShape {
  Index batch, queries, codes, depth;
};

struct CauchyShape {
  Index rows, sources, targets;
};

/// The sizes of ssm.mlstm_states and ssm.mlstm_read. `depth` counts the features of the first
/// operand, and `width` those of the last. A row is one head of one element of the batch.
struct MlstmShape {
  Index batch, heads, length, depth, width, chunk;
};

/// [batch][head][step][feature], with contiguous features. States stack their rows along `step`.
template <class T>
struct Sequence {
  T *data;
  Index batch, head, step;
};

template <class T>
SSMC_ANYWHERE T *address(Sequence<T> x, Index batch, Index head, Index step) {
  return x.data + batch * x.batch + head * x.head + step * x.step;
}

/// In a matrix scan, D[k, v] is decay[0], decay[k], or exp(decay[v] rates[k, v]).
enum class Decay { Head, Key, Rates };

struct MatrixScanShape {
  Index batch, heads, length, keys, values;
  Index chunk; ///< The steps between checkpoints. The last chunk may be shorter.
};

enum class FftKind { RealToComplex, ComplexToReal, Forward, Inverse };

struct FftShape {
  Index rows;
  Index size; ///< The transform's length; the half spectrum has size / 2 + 1 bins.
};

} // namespace ssmc
