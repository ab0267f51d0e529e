// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics

func.func @forward(%a: tensor<2xf32>, %b: tensor<2xf32>) attributes {ssm.aliasing} {
  // expected-error @+1 {{run ssm-functionalize first}}
  ssm.assign %a, %b : tensor<2xf32>
  return
}

// -----

// expected-error @+1 {{must have exactly one block}}
func.func private @declaration()
