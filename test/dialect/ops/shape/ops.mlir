// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// The ops that move elements. The expected values are NumPy's.

// CHECK: @transpose result0: 1 4 5 2 3 6{{$}}
func.func @transpose(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<3x2xf64> {
  %y = ssm.arrange %a [1, 0] : (tensor<2x3xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

// CHECK: @broadcast result0: 1 4 1 4 5 2 5 2 3 6 3 6{{$}}
func.func @broadcast(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<3x2x2xf64> {
  %y = ssm.arrange %a [2, 0] : (tensor<2x3xf64>) -> tensor<3x2x2xf64>
  return %y : tensor<3x2x2xf64>
}

// CHECK: @squeeze result0: 1 5 3{{$}}
func.func @squeeze(
    %a: tensor<1x3xf64> {ssm.example = dense<[[1.0, 5.0, 3.0]]> : tensor<1x3xf64>})
    -> tensor<3xf64> {
  %y = ssm.arrange %a [-1, 0] : (tensor<1x3xf64>) -> tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @slice result0: 5 3 2 6{{$}}
func.func @slice(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<2x2xf64> {
  %y = ssm.slice %a {axis = 1, start = 1} : (tensor<2x3xf64>) -> tensor<2x2xf64>
  return %y : tensor<2x2xf64>
}

// CHECK: @slice_with_gaps result0: 3 5 7{{$}}
func.func @slice_with_gaps(
    %a: tensor<7xf64> {ssm.example = dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]> : tensor<7xf64>})
    -> tensor<3xf64> {
  %y = ssm.slice %a {axis = 0, start = 2, step = 2} : (tensor<7xf64>) -> tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @slice_backwards result0: 6 3{{$}}
func.func @slice_backwards(
    %a: tensor<7xf64> {ssm.example = dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]> : tensor<7xf64>})
    -> tensor<2xf64> {
  %y = ssm.slice %a {axis = 0, start = 5, step = -3} : (tensor<7xf64>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @reshape result0: 1 5 3 4 2 6{{$}}
func.func @reshape(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<3x2xf64> {
  %y = ssm.reshape %a : (tensor<2x3xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

// CHECK: @concat result0: 1 5 3 7 4 2 6 8{{$}}
func.func @concat(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>},
    %b: tensor<2x1xf64> {ssm.example = dense<[[7.0], [8.0]]> : tensor<2x1xf64>})
    -> tensor<2x4xf64> {
  %y = ssm.concat %a, %b {axis = 1} : (tensor<2x3xf64>, tensor<2x1xf64>) -> tensor<2x4xf64>
  return %y : tensor<2x4xf64>
}

// CHECK: @as_real result0: 0.5 -1.5 -0.75 0.25{{$}}
func.func @as_real(
    %a: tensor<2xcomplex<f64>> {ssm.example =
        dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2x2xf64> {
  %y = ssm.as_real %a : (tensor<2xcomplex<f64>>) -> tensor<2x2xf64>
  return %y : tensor<2x2xf64>
}

// CHECK: @as_complex result0: (1,4) (5,2) (3,6){{$}}
func.func @as_complex(
    %a: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, 4.0], [5.0, 2.0], [3.0, 6.0]]> : tensor<3x2xf64>})
    -> tensor<3xcomplex<f64>> {
  %y = ssm.as_complex %a : (tensor<3x2xf64>) -> tensor<3xcomplex<f64>>
  return %y : tensor<3xcomplex<f64>>
}

// CHECK: @from_nothing result0: 0 1 2{{$}}
// CHECK: @from_nothing result1: (1.5,-2) (1.5,-2){{$}}
func.func @from_nothing() -> (tensor<3xi64>, tensor<2xcomplex<f64>>) {
  %i = ssm.iota : tensor<3xi64>
  %c = ssm.constant 1.5 {imaginary = -2.0} : tensor<2xcomplex<f64>>
  return %i, %c : tensor<3xi64>, tensor<2xcomplex<f64>>
}
