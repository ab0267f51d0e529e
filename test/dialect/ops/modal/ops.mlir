// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// Diagonal convolutions and Cauchy sums. The expected values are NumPy's.

// CHECK: @diagonal result0: 1 -2.21217 2.91072 3 0.363493 -2.75303{{$}}
func.func @diagonal(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>},
    %b: tensor<1x2x2xf64> {ssm.example =
        dense<[[[1.0, 2.0], [-0.5, 1.0]]]> : tensor<1x2x2xf64>},
    %c: tensor<1x2x2xf64> {ssm.example =
        dense<[[[-0.25, 1.0], [-0.5, -2.0]]]> : tensor<1x2x2xf64>},
    %d: tensor<1x1xf64> {ssm.example =
        dense<[[0.5]]> : tensor<1x1xf64>})
    -> tensor<2x3xf64> {
  %y = ssm.diagonal_conv %a, %b, %c, %d
      : (tensor<2x3xf64>, tensor<1x2x2xf64>, tensor<1x2x2xf64>, tensor<1x1xf64>) -> tensor<2x3xf64>
  return %y : tensor<2x3xf64>
}

// -----

// CHECK: @reversed result0: -4.63014 -2.84868 4 -0.23941 0.575662 2{{$}}
func.func @reversed(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>},
    %b: tensor<1x2x2xf64> {ssm.example =
        dense<[[[1.0, 2.0], [-0.5, 1.0]]]> : tensor<1x2x2xf64>},
    %c: tensor<1x2x2xf64> {ssm.example =
        dense<[[[-0.25, 1.0], [-0.5, -2.0]]]> : tensor<1x2x2xf64>},
    %d: tensor<1x1xf64> {ssm.example =
        dense<[[0.5]]> : tensor<1x1xf64>})
    -> tensor<2x3xf64> {
  %y = ssm.diagonal_conv %a, %b, %c, %d {reverse}
      : (tensor<2x3xf64>, tensor<1x2x2xf64>, tensor<1x2x2xf64>, tensor<1x1xf64>) -> tensor<2x3xf64>
  return %y : tensor<2x3xf64>
}

// -----

// CHECK: @correlation result0: 7.62441 1.68696 -6.64724 6.65061 12 11.0979 5.26329 -3.06629 7.769 12{{$}}
func.func @correlation(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 2.0, 3.0], [0.0, -1.0, 2.0]]> : tensor<2x3xf64>},
    %b: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, -2.0, 4.0], [3.0, 1.0, 2.0]]> : tensor<2x3xf64>},
    %c: tensor<1x2x2xf64> {ssm.example =
        dense<[[[-0.25, 1.0], [-0.5, -2.0]]]> : tensor<1x2x2xf64>})
    -> tensor<1x2x5xf64> {
  %y = ssm.diagonal_corr %a, %b, %c
      : (tensor<2x3xf64>, tensor<2x3xf64>, tensor<1x2x2xf64>) -> tensor<1x2x5xf64>
  return %y : tensor<1x2x5xf64>
}

// -----

// CHECK: @cauchy_1 result0: 0.0230769 0.729443 -1.4 -1.18462 0.561008 -0.7 0.738462 0.376658 -2.8 -1.90769 0.366048 -4.4{{$}}
func.func @cauchy_1(
    %a: tensor<4x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [-1.0, 0.5], [3.0, 0.0], [1.0, -2.0]]> : tensor<4x2xf64>},
    %b: tensor<2x3xf64> {ssm.example =
        dense<[[0.0, 1.0, -1.0], [2.0, -3.0, 1.0]]> : tensor<2x3xf64>},
    %c: tensor<2x2xf64> {ssm.example =
        dense<[[-0.5, -2.0], [0.5, -1.0]]> : tensor<2x2xf64>})
    -> tensor<4x3xf64> {
  %y = ssm.cauchy %a, %b, %c
      : (tensor<4x2xf64>, tensor<2x3xf64>, tensor<2x2xf64>) -> tensor<4x3xf64>
  return %y : tensor<4x3xf64>
}

// -----

// CHECK: @cauchy_2 result0: -0.583669 0.0260468 1.84 -0.0768047 0.254308 1.62 -0.862012 -0.050616 -2.32 -0.980828 0.0430876 6.24{{$}}
func.func @cauchy_2(
    %a: tensor<4x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [-1.0, 0.5], [3.0, 0.0], [1.0, -2.0]]> : tensor<4x2xf64>},
    %b: tensor<2x3xf64> {ssm.example =
        dense<[[0.0, 1.0, -1.0], [2.0, -3.0, 1.0]]> : tensor<2x3xf64>},
    %c: tensor<2x2xf64> {ssm.example =
        dense<[[-0.5, -2.0], [0.5, -1.0]]> : tensor<2x2xf64>})
    -> tensor<4x3xf64> {
  %y = ssm.cauchy %a, %b, %c {power = 2}
      : (tensor<4x2xf64>, tensor<2x3xf64>, tensor<2x2xf64>) -> tensor<4x3xf64>
  return %y : tensor<4x3xf64>
}
