// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda \
// RUN:   | FileCheck %s --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-fuse="target=cuda fused-products" \
// RUN:   | FileCheck %s --check-prefix=FUSED --implicit-check-not=launch.matmul
// RUN: ssmc-opt %s --split-input-file --ssm-fuse="target=cuda fused-products plain-kernels" \
// RUN:   | FileCheck %s --check-prefix=PLAIN --implicit-check-not=mma_gemm
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// cuBLASLt adds the bias and rounds, and a map does the rest.
// CHECK-LABEL: @bias_then_activation
// CHECK:       ssm.launch.matmul
// CHECK:       group = 0, row = 6, column = 1) {written} : memref<48xbf16>
// CHECK-NEXT:  ssm.matrix %arg2 (batch = 0, outer = 0, group = 0, row = 0, column = 1) : memref<6xf32>
// CHECK:       ssm.launch.map
// CHECK-NOT:   ssm.add
// CHECK:       ssm.tanh
// FUSED:       ssm.launch.mma_gemm
// PLAIN:       ssm.launch.matmul
!y = tensor<8x6xf32>
func.func @bias_then_activation(%x: tensor<8x4xbf16>, %w: tensor<6x4xbf16>, %b: tensor<6xf32>) -> !y {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<8x4xbf16>, tensor<6x4xbf16>) -> !y
  %1 = ssm.convert %b : (tensor<6xf32>) -> tensor<6xbf16>
  %2 = ssm.convert %1 : (tensor<6xbf16>) -> tensor<6xf32>
  %3 = ssm.arrange %2 [1] : (tensor<6xf32>) -> !y
  %4 = ssm.add %0, %3 : !y
  %5 = ssm.convert %4 : (!y) -> tensor<8x6xbf16>
  %6 = ssm.convert %5 : (tensor<8x6xbf16>) -> !y
  %7 = ssm.tanh %6 : !y
  return %7 : !y
}

// -----

// The library would round this bias, which the model does not.
// CHECK-LABEL: @wide_bias
// CHECK:       ssm.launch.gemm
!y = tensor<8x6xf32>
func.func @wide_bias(%x: tensor<8x4xbf16>, %w: tensor<6x4xbf16>, %b: tensor<6xf32>) -> tensor<8x6xbf16> {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<8x4xbf16>, tensor<6x4xbf16>) -> !y
  %1 = ssm.arrange %b [1] : (tensor<6xf32>) -> !y
  %2 = ssm.add %0, %1 : !y
  %3 = ssm.convert %2 : (!y) -> tensor<8x6xbf16>
  return %3 : tensor<8x6xbf16>
}

// -----

// A residual changes along both axes, so it is no bias.
// CHECK-LABEL: @residual
// CHECK:       ssm.launch.gemm
!y = tensor<8x6xf32>
func.func @residual(%x: tensor<8x4xbf16>, %w: tensor<6x4xbf16>, %r: !y) -> !y {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<8x4xbf16>, tensor<6x4xbf16>) -> !y
  %1 = ssm.add %0, %r : !y
  return %1 : !y
}
