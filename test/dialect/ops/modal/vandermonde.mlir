// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Vandermonde kernels. The expected values are NumPy's.

// CHECK: @vandermonde result0: 0.5 -0.212169 -1.51362 -0.770428{{$}}
func.func @vandermonde(
    %a: tensor<2x2xf64> {ssm.example = dense<[[1.0, 2.0], [-0.5, 1.0]]> : tensor<2x2xf64>},
    %b: tensor<2x2xf64> {ssm.example = dense<[[-0.25, 1.0], [-0.5, -2.0]]> : tensor<2x2xf64>})
    -> tensor<4xf64> {
  %y = ssm.vandermonde %a, %b : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<4xf64>
  return %y : tensor<4xf64>
}

// CHECK: @vandermonde_adjoint result0: -0.786199 3.23187 0.630774 -0.0184132{{$}}
func.func @vandermonde_adjoint(
    %a: tensor<4xf64> {ssm.example = dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf64>},
    %b: tensor<2x2xf64> {ssm.example = dense<[[-0.25, 1.0], [-0.5, -2.0]]> : tensor<2x2xf64>})
    -> tensor<2x2xf64> {
  %y = ssm.vandermonde_adjoint %a, %b : (tensor<4xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
  return %y : tensor<2x2xf64>
}
