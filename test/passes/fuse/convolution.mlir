// RUN: ssmc-opt %s --split-input-file --ssm-fuse \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CPU --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

!rows = tensor<2x3x20xf32>

// CHECK-LABEL: @gates_and_activation
// CHECK-NOT:   ssm.alloc
// CPU:         ssm.launch.long_conv<element = f32, computes = Output, log2Size = 14>
// CUDA:        ssm.launch.long_conv<element = f32, computes = Output, log2Size = 6>
// CHECK:       "First"
// CHECK:       ssm.mul
// CHECK:       "Store"
// CHECK:       ssm.tanh
// CHECK:       ssm.mul
func.func @gates_and_activation(%v: !rows, %before: !rows, %after: !rows, %k: tensor<1x3x20xf32>)
    -> !rows {
  %u = ssm.mul %v, %before : !rows
  %y = ssm.long_conv %u, %k : (!rows, tensor<1x3x20xf32>) -> !rows
  %0 = ssm.tanh %y : !rows
  %1 = ssm.mul %0, %after : !rows
  return %1 : !rows
}

// -----

!outer = tensor<2x64x32xf32>
!inner = tensor<2x32x64xf32>
!weight = tensor<32x32xf32>

// The first product stores in the convolution's layout, and the second reads that layout.
// CHECK-LABEL: @between_linears
// CPU:         ssm.launch.gemm
// CUDA:        ssm.launch.matmul
// CHECK:       ssm.launch.long_conv
// CPU:         ssm.launch.gemm
// CUDA:        ssm.launch.matmul
func.func @between_linears(%x: !outer, %w: !weight, %k: tensor<1x32x64xf32>) -> !outer {
  %0 = ssm.contract %x [0, 1, 3], %w [2, 3] : (!outer, !weight) -> !outer
  %u = ssm.arrange %0 [0, 2, 1] : (!outer) -> !inner
  %y = ssm.long_conv %u, %k : (!inner, tensor<1x32x64xf32>) -> !inner
  %1 = ssm.contract %y [0, 3, 1], %w [2, 3] : (!inner, !weight) -> !outer
  return %1 : !outer
}

// -----

!outer = tensor<2x64x32xf32>
!inner = tensor<2x32x64xf32>

// The CPU's lanes hold channels. A GPU runs along time, and computes the operand as it transposes.
// CHECK-LABEL: @channels_last
// CUDA:        ssm.launch.transpose
// CUDA:        ssm.tanh
// CHECK:       ssm.launch.long_conv
// CPU:         ssm.tanh
// CPU:         inner = 1
func.func @channels_last(%x: !outer, %k: tensor<1x32x64xf32>) -> !inner {
  %0 = ssm.tanh %x : !outer
  %u = ssm.arrange %0 [0, 2, 1] : (!outer) -> !inner
  %y = ssm.long_conv %u, %k : (!inner, tensor<1x32x64xf32>) -> !inner
  return %y : !inner
}

// -----

// CHECK-LABEL: @too_long_for_the_chip
// CPU:         ssm.launch.long_conv<element = f32, computes = Output, log2Size = 15>
// CUDA:        ssm.launch.library_conv
func.func @too_long_for_the_chip(%u: tensor<16385xf32>, %k: tensor<2xf32>) -> tensor<2xf32> {
  %y = ssm.long_conv %u, %k : (tensor<16385xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// CHECK-LABEL: @filter_gradient
// CHECK:       ssm.launch.long_conv<element = f32, computes = Filter, log2Size = {{14|5}}>
// CHECK-SAME:  (batch = 4, channels = 3, inputs = 8, taps = 8, outputs = 8, offset = 0)
func.func @filter_gradient(%g: tensor<2x3x2x8xf32>, %u: tensor<2x3x2x8xf32>)
    -> tensor<1x3x1x8xf32> {
  %k = ssm.long_corr %g, %u : (tensor<2x3x2x8xf32>, tensor<2x3x2x8xf32>) -> tensor<1x3x1x8xf32>
  return %k : tensor<1x3x1x8xf32>
}

// -----

// CHECK-LABEL: @vandermonde_stores_no_powers
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.vandermonde
// CHECK:       "Store"
// CHECK:       ssm.add
func.func @vandermonde_stores_no_powers(%v: tensor<3x4x2xf64>, %x: tensor<3x4x2xf64>)
    -> tensor<3x9xf32> {
  %k = ssm.vandermonde %v, %x : (tensor<3x4x2xf64>, tensor<3x4x2xf64>) -> tensor<3x9xf32>
  %twice = ssm.add %k, %k : tensor<3x9xf32>
  return %twice : tensor<3x9xf32>
}

// -----

// CHECK-LABEL: @nothing_joins_a_plain_transform
// CHECK:       ssm.launch.map
// CHECK:       ssm.launch.fft<element = f32, kind = RealToComplex>
// CHECK:       ssm.launch.map
func.func @nothing_joins_a_plain_transform(%x: tensor<2x6xf32>) -> tensor<2x4x2xf32> {
  %0 = ssm.sin %x : tensor<2x6xf32>
  %1 = ssm.rfft %0 : (tensor<2x6xf32>) -> tensor<2x4x2xf32>
  %2 = ssm.sin %1 : tensor<2x4x2xf32>
  return %2 : tensor<2x4x2xf32>
}
