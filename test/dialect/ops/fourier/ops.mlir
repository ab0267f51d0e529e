// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Transforms. The expected values are NumPy's.

// CHECK: @rfft_even result0: 11 0 -8.5 2.59808 3.5 0.866025 5 0{{$}}
func.func @rfft_even(
    %a: tensor<6xf64> {ssm.example = dense<[1.0, -2.0, 3.0, 5.0, 4.0, 0.0]> : tensor<6xf64>})
    -> tensor<4x2xf64> {
  %y = ssm.rfft %a : (tensor<6xf64>) -> tensor<4x2xf64>
  return %y : tensor<4x2xf64>
}

// CHECK: @rfft_odd result0: 5.5 0 -2.42705 3.44095 0.927051 0.812299{{$}}
func.func @rfft_odd(
    %a: tensor<5xf64> {ssm.example = dense<[1.0, -2.0, 3.0, 5.0, 4.0]> : tensor<5xf64>})
    -> tensor<3x2xf64> {
  %y = ssm.rfft %a {scale = 0.5} : (tensor<5xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

// The imaginary parts of the first and last bins are ignored.
// CHECK: @irfft_even result0: 2.25 0.25 -0.75 -0.75{{$}}
func.func @irfft_even(
    %a: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [3.0, -1.0], [2.0, 4.0]]> : tensor<3x2xf64>})
    -> tensor<4xf64> {
  %y = ssm.irfft %a {scale = 0.25} : (tensor<3x2xf64>) -> tensor<4xf64>
  return %y : tensor<4xf64>
}

// CHECK: @irfft_odd result0: 2.2 -0.636427 1.2332 -2.28041 0.483641{{$}}
func.func @irfft_odd(
    %a: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [3.0, -1.0], [2.0, 4.0]]> : tensor<3x2xf64>})
    -> tensor<5xf64> {
  %y = ssm.irfft %a {scale = 0.2} : (tensor<3x2xf64>) -> tensor<5xf64>
  return %y : tensor<5xf64>
}

// CHECK: @fft result0: 6 5 -5.83013 -0.366025 2.83013 1.36603{{$}}
func.func @fft(
    %a: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [3.0, -1.0], [2.0, 4.0]]> : tensor<3x2xf64>})
    -> tensor<3x2xf64> {
  %y = ssm.fft %a : (tensor<3x2xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

// CHECK: @inverse_fft result0: 12 10 5.66025 2.73205 -11.6603 -0.732051{{$}}
func.func @inverse_fft(
    %a: tensor<3x2xf64> {ssm.example =
        dense<[[1.0, 2.0], [3.0, -1.0], [2.0, 4.0]]> : tensor<3x2xf64>})
    -> tensor<3x2xf64> {
  %y = ssm.fft %a {inverse, scale = 2.0} : (tensor<3x2xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}
