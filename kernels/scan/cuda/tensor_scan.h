// tensor_scan: matrix_scan on tensor cores, for half-precision features and no rates. For each slab
// of steps, one launch finds the factors of all its tiles (tensor_factors.h), and one takes the
// state through them (tensor_sweep.h). The state stays in float32, and is rounded only to be read.
#pragma once

#include "scan/cuda/tensor_sweep.h"

namespace ssmc::cuda {

/// `Keys` is a power of two from 32 to 256, and at least shape.keys. A chunk is a multiple of 16.
template <Decay Mode, bool Erases, int Keys, class X>
Status tensor_scan(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                   Sequence<const X> k, Sequence<const X> v, Sequence<const float> decay,
                   Sequence<const X> erase, Sequence<const float> initial, Sequence<X> y,
                   Sequence<float> last, Sequence<float> checkpoints) {
  using O = tensor::Operands<Mode, Erases, Keys, X>;
  using Sweep = tensor::Sweep<O, tensor::Pass::Outputs>;
  if (shape.chunk == 0) {
    shape.chunk = tensor::side;
    checkpoints = {};
  }
  const O operands{q, k, erase, decay};
  const Index steps = tensor::Slab::steps_within_budget(launch, shape, sizeof(typename O::Record));
  auto *records = Workspace(launch).take<typename O::Record>(tensor::Slab(shape, 0, steps).count());
  for (Index first = 0; first < shape.length; first += steps) {
    const tensor::Slab slab(shape, first, steps);
    const matrix::Division division = tensor::divide<Sweep>(slab, false);
    SSMC_TRY(start(launch, slab.count(), tensor::Factorise<O>{slab, operands, records}));
    SSMC_TRY(start(launch, division.blocks(),
                   Sweep{slab, division, operands, records, v,
                         first == 0 ? initial : matrix::read_only(last), y, last, checkpoints,
                         nullptr}));
  }
  return nullptr;
}

} // namespace ssmc::cuda
