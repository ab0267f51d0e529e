// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// With a zero in front, the windows of x are (0, 2), (2, 4) and (4, 0).
// CHECK: @strided_and_dilated result0: 20 42 4{{$}}
func.func @strided_and_dilated(
    %w: tensor<1x1x2xf64> {ssm.example = dense<[[[1.0, 10.0]]]> : tensor<1x1x2xf64>},
    %x: tensor<1x1x5xf64> {ssm.example = dense<[[[1.0, 2.0, 3.0, 4.0, 5.0]]]> : tensor<1x1x5xf64>})
    -> tensor<1x1x3xf64> {
  %y = ssm.conv %w, %x {strides = array<i64: 2>, padding = array<i64: 1>, dilations = array<i64: 2>}
      : (tensor<1x1x2xf64>, tensor<1x1x5xf64>) -> tensor<1x1x3xf64>
  return %y : tensor<1x1x3xf64>
}

// -----

// CHECK: @transposed result0: 1 10 0 2 20 0{{$}}
func.func @transposed(
    %w: tensor<1x1x2xf64> {ssm.example = dense<[[[1.0, 10.0]]]> : tensor<1x1x2xf64>},
    %y: tensor<1x1x2xf64> {ssm.example = dense<[[[1.0, 2.0]]]> : tensor<1x1x2xf64>})
    -> tensor<1x1x6xf64> {
  %x = ssm.conv_adjoint %w, %y
      {strides = array<i64: 3>, padding = array<i64: 0>, dilations = array<i64: 1>}
      : (tensor<1x1x2xf64>, tensor<1x1x2xf64>) -> tensor<1x1x6xf64>
  return %x : tensor<1x1x6xf64>
}

// -----

func.func @grouped_correlation(%y: tensor<2x4x2x3xf64>, %x: tensor<2x6x3x4xf64>)
    -> tensor<4x3x2x2xf64> {
  %w = ssm.corr %y, %x
      {strides = array<i64: 1, 2>, padding = array<i64: 0, 1>, dilations = array<i64: 1, 1>}
      : (tensor<2x4x2x3xf64>, tensor<2x6x3x4xf64>) -> tensor<4x3x2x2xf64>
  return %w : tensor<4x3x2x2xf64>
}
