// RUN: ssmc-opt %s --ssm-fuse | ssmc-opt | FileCheck %s --check-prefix=IR
// RUN: ssmc-opt %s --ssm-fuse --ssm-plan --ssm-emit -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-launches -o /dev/null

// Template arguments go into the source. The problem, the scalars and the buffers are bound when
// the kernel is launched.
// IR:         ssm.launch.fft<element = f32, kind = RealToComplex> (rows = 2, size = 6) scale = 5.0
// IR:         ssm.launch.exchange number = 3
// CHECK:      #include "fourier/cpu/fft.h"
// CHECK:      return ssmc::cpu::fft<float, ssmc::FftKind::RealToComplex>(
// CHECK-NEXT:   *launch,
// CHECK-NEXT:   ssmc::FftShape{ints[0], ints[1]},
// CHECK-NEXT:   launch->reals[0],
// CHECK-NEXT:   static_cast<const float *>(buffers[0]),
// CHECK-NEXT:   static_cast<float *>(buffers[1]));
// CHECK:      #include "control/cpu/exchange.h"
// CHECK:      return ssmc::cpu::exchange(
// CHECK-NEXT:   *launch,
// CHECK-NEXT:   ints[0],
// CHECK-NEXT:   static_cast<const bool *>(buffers[0]),
// CHECK-NEXT:   static_cast<const float *>(buffers[1]),
// CHECK-NEXT:   static_cast<float *>(buffers[2]));
// CHECK:      fft_0 ints [2, 6] reals [0.50]
// CHECK-NEXT: exchange_1 ints [3] reals []
!bins = tensor<2x4x2xf32>
func.func @forward(%x: tensor<2x6xf32>, %ready: tensor<i1>) -> !bins {
  %0 = ssm.rfft %x {scale = 0.5} : (tensor<2x6xf32>) -> !bins
  %1 = ssm.exchange %0, %ready {number = 3} : (!bins, tensor<i1>) -> !bins
  return %1 : !bins
}
