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

// -----

func.func @conv_rank(%w: tensor<2x2x1x1xf32>, %x: tensor<1x2x4xf32>) {
  // expected-error @+1 {{needs one or two spatial axes}}
  %0 = ssm.conv %w, %x {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>}
      : (tensor<2x2x1x1xf32>, tensor<1x2x4xf32>) -> tensor<1x2x4xf32>
  return
}

// -----

func.func @conv_types(%w: tensor<2x2x1xf16>, %x: tensor<1x2x4xf32>) {
  // expected-error @+1 {{needs operands of one element type}}
  %0 = ssm.conv %w, %x {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>}
      : (tensor<2x2x1xf16>, tensor<1x2x4xf32>) -> tensor<1x2x4xf32>
  return
}

// -----

func.func @conv_groups(%w: tensor<3x2x1xf32>, %x: tensor<1x4x4xf32>) {
  // expected-error @+1 {{in whole groups}}
  %0 = ssm.conv %w, %x {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>}
      : (tensor<3x2x1xf32>, tensor<1x4x4xf32>) -> tensor<1x3x4xf32>
  return
}

// -----

func.func @conv_stride(%w: tensor<2x2x1xf32>, %x: tensor<1x2x4xf32>) {
  // expected-error @+1 {{needs positive strides}}
  %0 = ssm.conv %w, %x {strides = array<i64: 0>, padding = array<i64: 0>, dilations = array<i64: 1>}
      : (tensor<2x2x1xf32>, tensor<1x2x4xf32>) -> tensor<1x2x4xf32>
  return
}
