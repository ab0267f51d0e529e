// RUN: ssmc-opt %s --ssm-lower-complex --split-input-file --verify-diagnostics

func.func @forward(%a: tensor<2xf32>, %b: tensor<2xf32>) attributes {ssm.aliasing} {
  // expected-error @+1 {{run ssm-functionalize first}}
  ssm.assign %a, %b : tensor<2xf32>
  return
}

// -----

// expected-error @+1 {{must pass complex tensors as real ones with a last axis of two}}
func.func @complex_argument(%a: tensor<2xcomplex<f32>>) {
  return
}
