// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @real_constant() {
  // expected-error @+1 {{failed to verify that a real type has no imaginary part}}
  %0 = ssm.constant 1.0 {imaginary = 1.0} : tensor<2xf32>
  return
}

// -----

func.func @iota_matrix() {
  // expected-error @+1 {{failed to verify that the result is a vector}}
  %0 = ssm.iota : tensor<2x2xi64>
  return
}

// -----

func.func @arrange_rank(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{needs one axis for each dimension of the source}}
  %0 = ssm.arrange %a [0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @arrange_repeats(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{repeated or out of range: 0}}
  %0 = ssm.arrange %a [0, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @arrange_range(%a: tensor<2xf32>) {
  // expected-error @+1 {{repeated or out of range: 1}}
  %0 = ssm.arrange %a [1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @arrange_size(%a: tensor<2xf32>) {
  // expected-error @+1 {{changes the size of a dimension of size 2}}
  %0 = ssm.arrange %a [0] : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @arrange_drops(%a: tensor<2xf32>) {
  // expected-error @+1 {{changes the size of a dimension of size 2}}
  %0 = ssm.arrange %a [-1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{may change only the size of its axis}}
  %0 = ssm.slice %a {axis = 1} : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice_other_axis(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{may change only the size of its axis}}
  %0 = ssm.slice %a {axis = 0} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @slice_past_end(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.slice %a {axis = 0, start = 2, step = 2} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_before_start(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.slice %a {axis = 0, step = -1} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_step(%a: tensor<4xf32>) {
  // expected-error @+1 {{has a step of zero}}
  %0 = ssm.slice %a {axis = 0, step = 0} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @reshape_count(%a: tensor<4xf32>) {
  // expected-error @+1 {{all of {source, result} have same element count}}
  %0 = ssm.reshape %a : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @concat_axis(%a: tensor<2xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{has no axis 1}}
  %0 = ssm.concat %a, %a {axis = 1} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @concat_pieces(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{differ only along its axis}}
  %0 = ssm.concat %a, %b {axis = 0} : (tensor<2x2xf32>, tensor<2x3xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @concat_length(%a: tensor<2xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<4xf32>'}}
  %0 = ssm.concat %a, %a {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @as_real_shape(%a: tensor<3xcomplex<f32>>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<3x2xf32>'}}
  %0 = ssm.as_real %a : (tensor<3xcomplex<f32>>) -> tensor<2x3xf32>
  return
}

// -----

func.func @as_complex_type(%a: tensor<3x2xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<3xcomplex<f32>>'}}
  %0 = ssm.as_complex %a : (tensor<3x2xf32>) -> tensor<3xcomplex<f64>>
  return
}

// -----

func.func @windows_too_long(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 2, 1>} : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @windows_without_strides(%a: tensor<4xf32>) {
  // expected-error @+1 {{one for each stride}}
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 1>} : (tensor<4xf32>) -> tensor<2x2xf32>
  return
}
