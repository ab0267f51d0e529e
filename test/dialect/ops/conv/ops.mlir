// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Convolutions. The expected values are NumPy's.

// CHECK: @causal_with_a_shared_filter result0: 2 3 7 11 0 -2 5 5{{$}}
func.func @causal_with_a_shared_filter(
    %a: tensor<2x4xf64> {ssm.example =
        dense<[[1.0, 2.0, 3.0, 4.0], [0.0, -1.0, 2.0, 5.0]]> : tensor<2x4xf64>},
    %b: tensor<1x3xf64> {ssm.example = dense<[[2.0, -1.0, 3.0]]> : tensor<1x3xf64>})
    -> tensor<2x4xf64> {
  %y = ssm.long_conv %a, %b : (tensor<2x4xf64>, tensor<1x3xf64>) -> tensor<2x4xf64>
  return %y : tensor<2x4xf64>
}

// CHECK: @two_sided result0: 3 6 4 5 15 9{{$}}
func.func @two_sided(
    %a: tensor<2x4xf64> {ssm.example =
        dense<[[1.0, 2.0, 3.0, 4.0], [0.0, -1.0, 2.0, 5.0]]> : tensor<2x4xf64>},
    %b: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>})
    -> tensor<2x3xf64> {
  %y = ssm.long_conv %a, %b {offset = 2} : (tensor<2x4xf64>, tensor<2x3xf64>) -> tensor<2x3xf64>
  return %y : tensor<2x3xf64>
}

// CHECK: @adjoint result0: -7 16 -8 8 0 11 0 4{{$}}
func.func @adjoint(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>},
    %b: tensor<1x3xf64> {ssm.example = dense<[[2.0, -1.0, 3.0]]> : tensor<1x3xf64>})
    -> tensor<2x4xf64> {
  %y = ssm.long_conv_adjoint %a, %b {offset = 1}
      : (tensor<2x3xf64>, tensor<1x3xf64>) -> tensor<2x4xf64>
  return %y : tensor<2x4xf64>
}

// CHECK: @correlation result0: 21 12 4{{$}}
func.func @correlation(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>},
    %b: tensor<2x4xf64> {ssm.example =
        dense<[[1.0, 2.0, 3.0, 4.0], [0.0, -1.0, 2.0, 5.0]]> : tensor<2x4xf64>})
    -> tensor<1x3xf64> {
  %y = ssm.long_corr %a, %b {offset = 1} : (tensor<2x3xf64>, tensor<2x4xf64>) -> tensor<1x3xf64>
  return %y : tensor<1x3xf64>
}
