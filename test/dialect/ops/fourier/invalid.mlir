// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @rfft_bins(%a: tensor<8xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<5x2xf32>'}}
  %0 = ssm.rfft %a : (tensor<8xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @irfft_bins(%a: tensor<5x2xf32>) {
  // expected-error @+1 {{needs a signal [..., n] and a spectrum}}
  %0 = ssm.irfft %a : (tensor<5x2xf32>) -> tensor<10xf32>
  return
}

// -----

func.func @fft_pairs(%a: tensor<4x3xf32>) {
  // expected-error @+1 {{failed to verify that the shape is [..., n, 2]}}
  %0 = ssm.fft %a : (tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}
