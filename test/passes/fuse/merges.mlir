// RUN: ssmc-opt %s --split-input-file --canonicalize --ssm-fuse | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --canonicalize --ssm-test-launches -o /dev/null

!heads = tensor<6x4x8xf32>
!flat = tensor<6x32xf32>

// A norm over merged heads is one launch, which writes the result in its place.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_rows
// CHECK-NOT:   ssm.launch
func.func @forward(%x: !heads) -> !flat {
  %e = ssm.exp %x : !heads
  %flat = ssm.reshape %e : (!heads) -> !flat
  %sum = ssm.sum %flat [1] : (!flat) -> tensor<6xf32>
  %each = ssm.arrange %sum [0] : (tensor<6xf32>) -> !flat
  %y = ssm.div %flat, %each : !flat
  return %y : !flat
}

// -----

!heads = tensor<6x4x8xf32>
!rows = tensor<24x8xf32>

// So is a norm over each of the merged rows.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_rows
// CHECK-NOT:   ssm.launch
func.func @forward(%x: !heads) -> !rows {
  %e = ssm.exp %x : !heads
  %rows = ssm.reshape %e : (!heads) -> !rows
  %top = ssm.max %rows [1] : (!rows) -> tensor<24xf32>
  %each = ssm.arrange %top [0] : (tensor<24xf32>) -> !rows
  %y = ssm.div %rows, %each : !rows
  return %y : !rows
}

// -----

!heads = tensor<6x4x8xf32>
!flat = tensor<6x32xf32>

// Merged pieces are not copied into their concat.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.map
// CHECK-NOT:   ssm.launch
func.func @forward(%x: !heads) -> tensor<6x64xf32> {
  %e = ssm.exp %x : !heads
  %t = ssm.tanh %x : !heads
  %a = ssm.reshape %e : (!heads) -> !flat
  %b = ssm.reshape %t : (!heads) -> !flat
  %y = ssm.concat %a, %b {axis = 1} : (!flat, !flat) -> tensor<6x64xf32>
  return %y : tensor<6x64xf32>
}
