// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @contract_half_result(%a: tensor<2x3xbf16>, %b: tensor<3xbf16>) {
  // expected-error @+1 {{a result of its accumulator type}}
  %0 = ssm.contract %a [0, 1], %b [1] : (tensor<2x3xbf16>, tensor<3xbf16>) -> tensor<2xbf16>
  return
}

// -----

func.func @contract_diagonal(%a: tensor<2x2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{needs a distinct label for each dimension}}
  %0 = ssm.contract %a [0, 0], %b [0] : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_sizes(%a: tensor<2x3xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{has two sizes for label 1}}
  %0 = ssm.contract %a [0, 1], %b [1] : (tensor<2x3xf32>, tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_lonely_label(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{sums a label that only one operand has: 1}}
  %0 = ssm.contract %a [0, 1], %b [0] : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_broadcast(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{has a result dimension that no operand has: 1}}
  %0 = ssm.contract %a [0, 2], %b [2] : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x5xf32>
  return
}
