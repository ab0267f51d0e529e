// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @too_few_indices(%i: tensor<2xi64>, %a: tensor<4xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<2xf32>'}}
  %0 = ssm.gather %i, %a {axis = 0} : (tensor<2xi64>, tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @gather_changes_another_axis(%i: tensor<2x2xi64>, %a: tensor<4x3xf32>) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{differ only in their size along its axis}}
  %0 = ssm.gather %i, %a {axis = 0} : (tensor<2x2xi64>, tensor<4x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @unknown_combination(%i: tensor<2xi64>, %a: tensor<2xf32>) {
  // expected-error @+1 {{combines by Sum}}
  %0 = ssm.scatter Product %i, %a {axis = 0} : (tensor<2xi64>, tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @scatter_without_indices(%i: tensor<1xi64>, %a: tensor<2xf32>) {
  // expected-error @+1 {{one index for each element of its source}}
  %0 = ssm.scatter %i, %a {axis = 0} : (tensor<1xi64>, tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @scan_along_nothing(%a: tensor<2xf32>) {
  // expected-error @+1 {{has no axis 1}}
  %0 = ssm.cumulative %a {axis = 1} : tensor<2xf32>
  return
}

// -----

func.func @put_without_positions(%a: tensor<2xf32>, %i: tensor<1xi64>) {
  // expected-error @+1 {{one position for each slice}}
  %0 = ssm.put %a, %i, %a {axis = 0} : (tensor<2xf32>, tensor<1xi64>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @scan_of_complex(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{combines by Sum or, for real numbers, by Max or Product}}
  %0 = ssm.cumulative Max %a {axis = 0} : tensor<2xcomplex<f32>>
  return
}

// -----

func.func @taps_for_other_channels(%a: tensor<4x9xf32>, %w: tensor<2x3xf32>) {
  // expected-error @+1 {{needs taps that broadcast along the source's other axes}}
  %0 = ssm.short_conv %a, %w {axis = 1, offset = 0, dilation = 1}
      : (tensor<4x9xf32>, tensor<2x3xf32>) -> tensor<4x7xf32>
  return
}
