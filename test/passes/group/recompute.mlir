// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda | FileCheck %s --check-prefixes=CHECK,CUDA
// RUN: ssmc-opt %s --split-input-file --ssm-fuse | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

!x = tensor<32x48xf32>

// A function costs a GPU less than a store and a load of its value, and a CPU more.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_rows
// CHECK:       ssm.tanh
// CPU:         ssm.store
// CUDA-NOT:    ssm.store
// CHECK:       ssm.launch.{{map|reduce_columns}}
// CUDA:        ssm.tanh
// CPU-NOT:     ssm.tanh
func.func @forward(%x: !x) -> tensor<48xf32> {
  %y = ssm.tanh %x : !x
  %rows = ssm.sum %y [1] : (!x) -> tensor<32xf32>
  %wide = ssm.arrange %rows [0] : (tensor<32xf32>) -> !x
  %scaled = ssm.mul %y, %wide : !x
  %columns = ssm.sum %scaled [0] : (!x) -> tensor<48xf32>
  return %columns : tensor<48xf32>
}

// -----

!x = tensor<32x48xf32>

// The sum of all elements starts in the launch that passes over the rows anyway.
// CHECK-LABEL: @forward
// CHECK:       ssm.launch.reduce_rows<element = f32> (c0 = 32, c1 = 1, c2 = 48)
// CHECK:       ssm.launch.reduce_rows<element = f32> (c0 = 1, c1 = 1, c2 = 32)
func.func @forward(%x: !x) -> (tensor<32xf32>, tensor<f32>) {
  %rows = ssm.sum %x [1] : (!x) -> tensor<32xf32>
  %squares = ssm.mul %x, %x : !x
  %all = ssm.sum %squares [0, 1] : (!x) -> tensor<f32>
  return %rows, %all : tensor<32xf32>, tensor<f32>
}
