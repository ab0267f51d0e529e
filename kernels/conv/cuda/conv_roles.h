// What the three convolutions of common/problems.h have in common. With y moved `offset` to the
// right, and capitals for spectra, they are  Y = U K,  U = Y conj(K)  and  K = sum of Y conj(U).
#pragma once

#include "common/problems.h"

namespace ssmc::cuda {

/// Where a row lies in the transform.
struct Window {
  Index start, length;
};

struct ConvRoles {
  Window first, second, result;

  ConvRoles(ConvResult which, const ConvShape &shape) {
    const Window u{0, shape.inputs}, k{0, shape.taps}, y{shape.offset, shape.outputs};
    first = which == ConvResult::Output ? u : y;
    second = which == ConvResult::Filter ? u : k;
    result = which == ConvResult::Output ? y : which == ConvResult::Input ? u : k;
  }
};

} // namespace ssmc::cuda
