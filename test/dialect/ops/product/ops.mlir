// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Products. The expected values are NumPy's.

// CHECK: @matmul result0: 20 14 26 26{{$}}
func.func @matmul(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>},
    %b: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, -1.0], [2.0, 0.0], [3.0, 5.0]]> : tensor<3x2xf64>})
    -> tensor<2x2xf64> {
  %y = ssm.contract %a [0, 2], %b [2, 1] : (tensor<2x3xf64>, tensor<3x2xf64>) -> tensor<2x2xf64>
  return %y : tensor<2x2xf64>
}

// CHECK: @transposed_result result0: 20 26 14 26{{$}}
func.func @transposed_result(
    %a: tensor<2x3xf64> {ssm.example =
        dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf64>},
    %b: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, -1.0], [2.0, 0.0], [3.0, 5.0]]> : tensor<3x2xf64>})
    -> tensor<2x2xf64> {
  %y = ssm.contract %a [1, 2], %b [2, 0] : (tensor<2x3xf64>, tensor<3x2xf64>) -> tensor<2x2xf64>
  return %y : tensor<2x2xf64>
}

// CHECK: @batched result0: 8 14 18 32 0 -6 2 36{{$}}
func.func @batched(
    %a: tensor<2x2x2xf64> {ssm.example =
        dense<[[[1.0, 2.0], [3.0, 4.0]], [[0.0, -1.0], [2.0, 5.0]]]> : tensor<2x2x2xf64>},
    %b: tensor<2x2x2xf64> {ssm.example =
        dense<[[[2.0, 3.0], [4.0, 5.0]], [[1.0, 0.0], [3.0, 6.0]]]> : tensor<2x2x2xf64>})
    -> tensor<2x2x2xf64> {
  %y = ssm.contract %a [0, 1, 3], %b [0, 2, 3]
      : (tensor<2x2x2xf64>, tensor<2x2x2xf64>) -> tensor<2x2x2xf64>
  return %y : tensor<2x2x2xf64>
}

// CHECK: @two_summed_labels result0: 5 9{{$}}
func.func @two_summed_labels(
    %a: tensor<2x2x2xf64> {ssm.example =
        dense<[[[1.0, 2.0], [3.0, 4.0]], [[0.0, -1.0], [2.0, 5.0]]]> : tensor<2x2x2xf64>},
    %b: tensor<2x2xf64> {ssm.example = dense<[[1.0, -1.0], [2.0, 0.0]]> : tensor<2x2xf64>})
    -> tensor<2xf64> {
  %y = ssm.contract %a [1, 0, 2], %b [2, 1] : (tensor<2x2x2xf64>, tensor<2x2xf64>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @complex_product result0: (0.5,-0.5) (-3.5,1){{$}}
func.func @complex_product(
    %a: tensor<2x2xcomplex<f64>> {ssm.example =
        dense<[[(1.0, 1.0), (2.0, 0.0)], [(0.0, -1.0), (3.0, -1.0)]]> : tensor<2x2xcomplex<f64>>},
    %b: tensor<2xcomplex<f64>> {ssm.example =
        dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.contract %a [0, 1], %b [1]
      : (tensor<2x2xcomplex<f64>>, tensor<2xcomplex<f64>>) -> tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}
