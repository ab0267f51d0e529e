// RUN: ssmc-opt %s --split-input-file --ssm-fuse | FileCheck %s --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-fuse=join=false | FileCheck %s --check-prefix=APART
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// CHECK-LABEL: @chain
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.map
// CHECK:       sizes [32] coordinates [2]
// APART-LABEL: @chain
// APART-COUNT-3: ssm.launch.map
func.func @chain(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = ssm.exp %x : tensor<4x8xf32>
  %1 = ssm.mul %0, %y : tensor<4x8xf32>
  %2 = ssm.add %1, %0 : tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}

// -----

// A thread cannot see the elements that another makes.
// CHECK-LABEL: @reads_its_own_transpose
// CHECK:       ssm.launch.map
// CHECK:       ssm.exp
// CHECK:       ssm.launch.map
// CHECK-NOT:   ssm.exp
func.func @reads_its_own_transpose(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = ssm.exp %x : tensor<8x8xf32>
  %1 = ssm.arrange %0 [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = ssm.add %0, %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @costly_broadcast_is_computed_once
// CHECK:       ssm.launch.map
// CHECK:       sizes [8]
// CHECK:       ssm.exp
// CHECK:       ssm.launch.map
// CHECK:       sizes [4, 8]
func.func @costly_broadcast_is_computed_once(%x: tensor<4x8xf32>, %w: tensor<8xf32>)
    -> tensor<4x8xf32> {
  %0 = ssm.exp %w : tensor<8xf32>
  %1 = ssm.arrange %0 [1] : (tensor<8xf32>) -> tensor<4x8xf32>
  %2 = ssm.mul %x, %1 : tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @softmax
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.reduce_rows
// CHECK:       "Phase0"
// CHECK-SAME:  combine Max
// CHECK:       "Phase1"
// CHECK-SAME:  combine Sum
// CHECK:       "Phase2"
// CHECK:       ssm.store
func.func @softmax(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %top = ssm.max %x [1] : (tensor<4x8xf32>) -> tensor<4xf32>
  %tops = ssm.arrange %top [0] : (tensor<4xf32>) -> tensor<4x8xf32>
  %shifted = ssm.sub %x, %tops : tensor<4x8xf32>
  %e = ssm.exp %shifted : tensor<4x8xf32>
  %sum = ssm.sum %e [1] : (tensor<4x8xf32>) -> tensor<4xf32>
  %sums = ssm.arrange %sum [0] : (tensor<4xf32>) -> tensor<4x8xf32>
  %y = ssm.div %e, %sums : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

// The totals are spread along the other axis, so a row needs those of all rows.
// CHECK-LABEL: @totals_of_other_rows
// CHECK:       ssm.launch.reduce_rows
// CHECK:       ssm.launch.map
func.func @totals_of_other_rows(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %sum = ssm.sum %x [1] : (tensor<8x8xf32>) -> tensor<8xf32>
  %sums = ssm.arrange %sum [1] : (tensor<8xf32>) -> tensor<8x8xf32>
  %y = ssm.div %x, %sums : tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @sibling_sums
// CHECK:       ssm.launch.reduce_columns
// CHECK:       ssm.yield %{{.*}}, %{{.*}} : tensor<f32>, tensor<f32>
func.func @sibling_sums(%g: tensor<2x4x8xf32>, %x: tensor<2x4x8xf32>)
    -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = ssm.mul %g, %x : tensor<2x4x8xf32>
  %gain = ssm.sum %0 [0, 1] : (tensor<2x4x8xf32>) -> tensor<8xf32>
  %bias = ssm.sum %g [0, 1] : (tensor<2x4x8xf32>) -> tensor<8xf32>
  return %gain, %bias : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @sums_over_different_axes
// CHECK:       ssm.launch.reduce_columns
// CHECK:       ssm.launch.reduce_rows
func.func @sums_over_different_axes(%x: tensor<8x8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = ssm.sum %x [0] : (tensor<8x8xf32>) -> tensor<8xf32>
  %1 = ssm.sum %x [1] : (tensor<8x8xf32>) -> tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @pieces_are_written_in_place
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.map
// CHECK:       ssm.store %{{.*}}, %arg1 [16, 1] :
// CHECK:       ssm.store %{{.*}}, %arg1 [16, 1] {offset = 8 : i64}
func.func @pieces_are_written_in_place(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %0 = ssm.sin %x : tensor<4x8xf32>
  %1 = ssm.cos %x : tensor<4x8xf32>
  %2 = ssm.concat %0, %1 {axis = 1} : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  return %2 : tensor<4x16xf32>
}

// -----

// CHECK-LABEL: @large_transpose
// CHECK-NOT:   ssm.alloc
// CHECK:       ssm.launch.transpose
// CHECK:       ssm.tanh
func.func @large_transpose(%x: tensor<64x128xf32>) -> tensor<128x64xf32> {
  %0 = ssm.tanh %x : tensor<64x128xf32>
  %1 = ssm.arrange %0 [1, 0] : (tensor<64x128xf32>) -> tensor<128x64xf32>
  return %1 : tensor<128x64xf32>
}
