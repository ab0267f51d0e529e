// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Reductions. The expected values are NumPy's.

// CHECK: @sum result0: 5 7 9{{$}}
func.func @sum(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<3xf64> {
  %y = ssm.sum %a [0] : (tensor<2x3xf64>) -> tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @sum_of_all result0: 21{{$}}
func.func @sum_of_all(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<f64> {
  %y = ssm.sum %a [0, 1] : (tensor<2x3xf64>) -> tensor<f64>
  return %y : tensor<f64>
}

// CHECK: @complex_sum result0: (-0.25,-1.25){{$}}
func.func @complex_sum(
    %a: tensor<2xcomplex<f64>> {ssm.example =
        dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<complex<f64>> {
  %y = ssm.sum %a [0] : (tensor<2xcomplex<f64>>) -> tensor<complex<f64>>
  return %y : tensor<complex<f64>>
}

// CHECK: @max result0: 5 6{{$}}
func.func @max(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<2xf64> {
  %y = ssm.max %a [1] : (tensor<2x3xf64>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @min result0: 1 2 3{{$}}
func.func @min(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>})
    -> tensor<3xf64> {
  %y = ssm.min %a [0] : (tensor<2x3xf64>) -> tensor<3xf64>
  return %y : tensor<3xf64>
}
