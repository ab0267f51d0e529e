// RUN: ssmc-opt %s --split-input-file --ssm-group --verify-diagnostics

func.func @complex(%x: tensor<4x2xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is complex; run ssm-lower-complex first}}
  %0 = ssm.as_complex %x : (tensor<4x2xf32>) -> tensor<4xcomplex<f32>>
  %1 = ssm.real %0 : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func @mutation(%x: tensor<4xf32>, %y: tensor<4xf32>) attributes {ssm.aliasing} {
  // expected-error @+1 {{run ssm-functionalize first}}
  ssm.assign %x, %y : tensor<4xf32>
  return
}

// -----

func.func @no_kernel(%x: tensor<3x2xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{has no kernel, so an earlier pass must decompose it}}
  %0 = ssm.overlap_add %x {axis = 0, strides = array<i64: 1, 1>} : (tensor<3x2xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
