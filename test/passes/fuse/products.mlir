// RUN: ssmc-opt %s --split-input-file --ssm-fuse \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CPU --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// CHECK-LABEL: @glu_and_residual
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.gemm<element = f32, groups = 2, tf32 = false>
// CHECK:       ssm.sigmoid
// CHECK:       ssm.add
func.func @glu_and_residual(%x: tensor<8x4xf32>, %w: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<8x8xf32>
  %a = ssm.slice %0 {axis = 1} : (tensor<8x8xf32>) -> tensor<8x4xf32>
  %b = ssm.slice %0 {axis = 1, start = 4} : (tensor<8x8xf32>) -> tensor<8x4xf32>
  %gate = ssm.sigmoid %b : tensor<8x4xf32>
  %gated = ssm.mul %a, %gate : tensor<8x4xf32>
  %y = ssm.add %gated, %x : tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @overlapping_slices
// CPU:         ssm.launch.gemm<element = f32, groups = 1, tf32 = false>
// CUDA:        ssm.launch.matmul
// CHECK:       ssm.launch.map
func.func @overlapping_slices(%x: tensor<8x4xf32>, %w: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<8x8xf32>
  %a = ssm.slice %0 {axis = 1} : (tensor<8x8xf32>) -> tensor<8x4xf32>
  %b = ssm.slice %0 {axis = 1, start = 3} : (tensor<8x8xf32>) -> tensor<8x4xf32>
  %y = ssm.mul %a, %b : tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// -----

// [batch, channel, time] in, and [batch, time, channel] out.
// CHECK-LABEL: @absorbs_transposes
// CHECK-NOT:   ssm.alloc
// CPU:         ssm.launch.gemm
// CUDA:        ssm.launch.matmul
// CHECK-SAME:  (batch = 2, m = 6, n = 5, k = 4, outer = 1)
// CHECK:       ssm.matrix %arg0 (batch = 24, outer = 0, group = 0, row = 1, column = 6)
func.func @absorbs_transposes(%x: tensor<2x4x6xf32>, %w: tensor<5x4xf32>) -> tensor<2x6x5xf32> {
  %1 = ssm.contract %x [0, 3, 1], %w [2, 3]
      : (tensor<2x4x6xf32>, tensor<5x4xf32>) -> tensor<2x6x5xf32>
  return %1 : tensor<2x6x5xf32>
}

// -----

// The sum runs over batch and time, which are not adjacent in memory.
// CHECK-LABEL: @weight_gradient
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.gemm
// CHECK-SAME:  (batch = 1, m = 5, n = 4, k = 6, outer = 2)
func.func @weight_gradient(%g: tensor<2x5x6xf32>, %x: tensor<2x4x6xf32>) -> tensor<5x4xf32> {
  %0 = ssm.contract %g [2, 0, 3], %x [2, 1, 3]
      : (tensor<2x5x6xf32>, tensor<2x4x6xf32>) -> tensor<5x4xf32>
  return %0 : tensor<5x4xf32>
}

// -----

// CHECK-LABEL: @operand_without_a_unit_stride
// CHECK:       ssm.launch.map
// CPU:         ssm.launch.gemm
// CUDA:        ssm.launch.matmul
func.func @operand_without_a_unit_stride(%x: tensor<6x8xf32>, %w: tensor<5x4xf32>)
    -> tensor<6x5xf32> {
  %0 = ssm.slice %x {axis = 1, step = 2} : (tensor<6x8xf32>) -> tensor<6x4xf32>
  %1 = ssm.contract %0 [0, 2], %w [1, 2] : (tensor<6x4xf32>, tensor<5x4xf32>) -> tensor<6x5xf32>
  return %1 : tensor<6x5xf32>
}

// -----

// cuBLASLt cannot round f32 operands' sums to a half type.
// CHECK-LABEL: @rounded_result
// CHECK:       ssm.launch.gemm
// CHECK:       ssm.convert
func.func @rounded_result(%x: tensor<6x4xf32>, %w: tensor<5x4xf32>) -> tensor<6x5xbf16> {
  %0 = ssm.contract %x [0, 2], %w [1, 2] : (tensor<6x4xf32>, tensor<5x4xf32>) -> tensor<6x5xf32>
  %1 = ssm.convert %0 : (tensor<6x5xf32>) -> tensor<6x5xbf16>
  return %1 : tensor<6x5xbf16>
}
