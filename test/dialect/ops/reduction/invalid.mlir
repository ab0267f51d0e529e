// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @sum_of_nothing(%a: tensor<2xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.sum %a [] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @sum_order(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.sum %a [1, 0] : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

func.func @sum_of_halves(%a: tensor<2xf16>) {
  // expected-error @+1 {{f32, f64, i64 or complex numbers}}
  %0 = ssm.sum %a [0] : (tensor<2xf16>) -> tensor<f16>
  return
}

// -----

func.func @max_range(%a: tensor<2xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.max %a [1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @min_keeps_axis(%a: tensor<2x3xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<2xf32>'}}
  %0 = ssm.min %a [1] : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}
