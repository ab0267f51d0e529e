// The structs of kernels/common/problems.h, which describes their fields, with extents for numbers.
#pragma once

#include "dialect/core/Extent.h"

namespace mlir::ssm {

struct Extents {
  Extent c0, c1, c2;
};

struct GemmShape {
  Extent batch, m, n, k, outer;
};

struct ConvShape {
  Extent batch, channels, inputs, taps, outputs, offset;
};

struct WindowAxis {
  Extent x, y, taps, stride, padding, dilation;
};

struct WindowShape {
  Extent batch, groups, inputs, outputs;
  WindowAxis rows, columns;
};

struct AttentionShape {
  Extent batch, heads, keyHeads, queries, keys, depth, width;
};

struct VandermondeShape {
  Extent rows, modes, length;
};

struct DiagonalShape {
  Extent batch, channels, length, modes;
};

struct TileShape {
  Extent batch, length, channels, localBytes;
};

struct Cut {
  int64_t batch, time;
  Extent perStep;
};

struct RowShares {
  Extent rows, rowBytes, sharedBytes;
};

struct SearchShape {
  Extent batch, queries, codes, depth;
};

struct CauchyShape {
  Extent rows, sources, targets;
};

struct MlstmShape {
  Extent batch, heads, length, depth, width, chunk;
};

struct MatrixScanShape {
  Extent batch, heads, length, keys, values, chunk;
};

struct FftShape {
  Extent rows, size;
};

} // namespace mlir::ssm
