// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda \
// RUN:   | FileCheck %s --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

!x = tensor<32x48xf32>

// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_both<element = f32, rows = true> (c0 = 32, c1 = 1, c2 = 48)
func.func @forward(%x: !x) -> (tensor<48xf32>, !x) {
  %columns = ssm.sum %x [0] : (!x) -> tensor<48xf32>
  %rows = ssm.sum %x [1] : (!x) -> tensor<32xf32>
  %wide = ssm.arrange %rows [0] : (tensor<32xf32>) -> !x
  %centred = ssm.sub %x, %wide : !x
  return %columns, %centred : tensor<48xf32>, !x
}

// -----

!x = tensor<32x48xf32>

// The rows need the sums of whole columns, so they wait for them.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_columns
// CHECK:       ssm.launch.reduce_rows
func.func @forward(%x: !x) -> tensor<32xf32> {
  %columns = ssm.sum %x [0] : (!x) -> tensor<48xf32>
  %tall = ssm.arrange %columns [1] : (tensor<48xf32>) -> !x
  %scaled = ssm.mul %x, %tall : !x
  %rows = ssm.sum %scaled [1] : (!x) -> tensor<32xf32>
  return %rows : tensor<32xf32>
}
