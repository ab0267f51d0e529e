// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @complex_tanh(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{tensor of floats}}
  %0 = ssm.tanh %a : tensor<2xcomplex<f32>>
  return
}

// -----

func.func @float_and(%a: tensor<2xf32>) {
  // expected-error @+1 {{tensor of integers}}
  %0 = ssm.and %a, %a : tensor<2xf32>
  return
}

// -----

func.func @broadcasting_comparison(%a: tensor<2xf32>) {
  // expected-error @+1 {{has the shape of `a` and holds i1}}
  %0 = ssm.less %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<3xi1>
  return
}

// -----

func.func @select_of_two_types(%a: tensor<2xi1>, %b: tensor<2xf32>, %c: tensor<2xf64>) {
  // expected-error @+1 {{have same type}}
  %0 = ssm.select %a, %b, %c : (tensor<2xi1>, tensor<2xf32>, tensor<2xf64>) -> tensor<2xf32>
  return
}

// -----

func.func @convert_to_complex(%a: tensor<2xf32>) {
  // expected-error @+1 {{failed to verify that both types are real, or both complex}}
  %0 = ssm.convert %a : (tensor<2xf32>) -> tensor<2xcomplex<f32>>
  return
}

// -----

func.func @complex_of_other_parts(%a: tensor<2xf32>) {
  // expected-error @+1 {{holds complex numbers with such parts}}
  %0 = ssm.complex %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xcomplex<f64>>
  return
}

// -----

func.func @real_of_another_type(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{holds its parts}}
  %0 = ssm.real %a : (tensor<2xcomplex<f32>>) -> tensor<2xf64>
  return
}
