// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @vandermonde_rows(%a: tensor<3x4x2xf64>) {
  // expected-error @+1 {{needs modes [..., N, 2] and a signal}}
  %0 = ssm.vandermonde %a, %a : (tensor<3x4x2xf64>, tensor<3x4x2xf64>) -> tensor<2x8xf32>
  return
}

// -----

func.func @vandermonde_single(%a: tensor<4x2xf32>) {
  // expected-error @+1 {{tensor of f64}}
  %0 = ssm.vandermonde %a, %a : (tensor<4x2xf32>, tensor<4x2xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @vandermonde_adjoint_pairs(%a: tensor<8xf32>, %b: tensor<4x3xf64>) {
  // expected-error @+1 {{needs modes [..., N, 2] and a signal}}
  %0 = ssm.vandermonde_adjoint %a, %b : (tensor<8xf32>, tensor<4x3xf64>) -> tensor<4x3xf64>
  return
}

// -----

func.func @diagonal_modes(%a: tensor<8xf64>, %b: tensor<4x3xf64>, %c: tensor<1xf64>) {
  // expected-error @+1 {{needs a signal [..., L] and modes [..., N, 2]}}
  %0 = ssm.diagonal_conv %a, %b, %b, %c : (tensor<8xf64>, tensor<4x3xf64>, tensor<4x3xf64>, tensor<1xf64>) -> tensor<8xf64>
  return
}

// -----

func.func @diagonal_skip(%a: tensor<8xf64>, %b: tensor<4x2xf64>, %c: tensor<4x2xf64>, %d: tensor<4xf64>) {
  // expected-error @+1 {{needs one skip for each filter}}
  %0 = ssm.diagonal_conv %a, %b, %c, %d : (tensor<8xf64>, tensor<4x2xf64>, tensor<4x2xf64>, tensor<4xf64>) -> tensor<8xf64>
  return
}

// -----

func.func @diagonal_corr_values(%a: tensor<8xf64>, %b: tensor<8xf64>, %c: tensor<4x2xf64>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<4x5xf64>'}}
  %0 = ssm.diagonal_corr %a, %b, %c : (tensor<8xf64>, tensor<8xf64>, tensor<4x2xf64>) -> tensor<4x2xf64>
  return
}

// -----

func.func @cauchy_planes(%a: tensor<3x4xf64>, %b: tensor<2x5xf64>, %c: tensor<2x4xf64>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{needs v [2G, ..., N]}}
  %0 = ssm.cauchy %a, %b, %c : (tensor<3x4xf64>, tensor<2x5xf64>, tensor<2x4xf64>) -> tensor<3x5xf64>
  return
}

// -----

func.func @cauchy_power(%a: tensor<2x4xf64>, %b: tensor<2x5xf64>, %c: tensor<2x4xf64>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{needs a positive power}}
  %0 = ssm.cauchy %a, %b, %c {power = 0} : (tensor<2x4xf64>, tensor<2x5xf64>, tensor<2x4xf64>) -> tensor<2x5xf64>
  return
}
