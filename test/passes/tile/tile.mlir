// RUN: ssmc-opt %s --ssm-fuse --ssm-tile --ssm-plan --split-input-file | FileCheck %s

!u = tensor<2x64x8xf32>
!rows = tensor<2x8x64xf32>
!modes = tensor<1x8x4x2xf64>
!skip = tensor<1x8x1xf64>

// The sums and the SSM's output never leave the tiles.
// CHECK-LABEL: @forward
// CHECK:      ssm.launch.in_tiles
// CHECK-SAME:  (batch = 2, length = 64, channels = 8, local_bytes = 36)
// CHECK-NEXT: ssm.alloc {at = 0 : i64} : memref<128xf32>
// CHECK-NEXT: ssm.alloc {at = 4 : i64} : memref<1024xf32>
// CHECK-NEXT: ssm.launch.reduce_rows
// CHECK-SAME: cut [0, 0, 1]
// CHECK:      ssm.launch.diagonal_conv
// CHECK-SAME: cut [0, 2, 1]
// CHECK:      ssm.launch.gemm
// CHECK-SAME: cut [1, 1, 1]
func.func @forward(%x: !u, %v: !modes, %rates: !modes, %skip: !skip, %w: tensor<8x8xf32>) -> !u {
  %sum = ssm.sum %x [2] : (!u) -> tensor<2x64xf32>
  %each = ssm.arrange %sum [0, 2] : (tensor<2x64xf32>) -> !rows
  %rows = ssm.arrange %x [0, 2, 1] : (!u) -> !rows
  %u = ssm.sub %rows, %each : !rows
  %y = ssm.diagonal_conv %u, %v, %rates, %skip : (!rows, !modes, !modes, !skip) -> !rows
  %z = ssm.contract %y [0, 3, 1], %w [2, 3] : (!rows, tensor<8x8xf32>) -> !u
  return %z : !u
}

// -----

!u = tensor<2x64x64xf32>
!modes = tensor<1x64x4x2xf64>
!skip = tensor<1x64x1xf64>

// This product sums over time, though its sizes are those of one over channels.
// CHECK-LABEL: @forward
// CHECK-NOT:   in_tiles
func.func @forward(%u: !u, %v: !modes, %rates: !modes, %skip: !skip, %w: tensor<64x64xf32>) -> !u {
  %y = ssm.diagonal_conv %u, %v, %rates, %skip : (!u, !modes, !modes, !skip) -> !u
  %z = ssm.contract %y [0, 1, 3], %w [2, 3] : (!u, tensor<64x64xf32>) -> !u
  return %z : !u
}

// -----

!u = tensor<2x8x64xf32>
!modes = tensor<1x8x4x2xf64>
!skip = tensor<1x8x1xf64>

// The first step of this product needs the SSM's last.
// CHECK-LABEL: @forward
// CHECK-NOT:   in_tiles
func.func @forward(%u: !u, %v: !modes, %rates: !modes, %skip: !skip) -> !u {
  %y = ssm.diagonal_conv %u, %v, %rates, %skip : (!u, !modes, !modes, !skip) -> !u
  %back = ssm.slice %y {axis = 2, start = 63, step = -1} : (!u) -> !u
  %z = ssm.mul %y, %back : !u
  return %z : !u
}
