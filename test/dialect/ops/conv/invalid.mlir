// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @long_conv_rank(%a: tensor<2x8xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs signals and a filter of one rank}}
  %0 = ssm.long_conv %a, %b : (tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @long_conv_adjoint_rows(%a: tensor<2x8xf32>, %b: tensor<3x8xf32>) {
  // expected-error @+1 {{a filter whose leading dimensions differ}}
  %0 = ssm.long_conv_adjoint %a, %b : (tensor<2x8xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @long_corr_offset(%a: tensor<8xf32>) {
  // expected-error @+1 {{has an offset outside the convolution}}
  %0 = ssm.long_corr %a, %a {offset = 11} : (tensor<8xf32>, tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @long_conv_signals(%a: tensor<2x8xf64>, %b: tensor<1x8xf64>) {
  // expected-error @+1 {{signals whose leading dimensions differ}}
  %0 = ssm.long_conv %a, %b : (tensor<2x8xf64>, tensor<1x8xf64>) -> tensor<3x8xf64>
  return
}
