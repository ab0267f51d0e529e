// RUN: ssmc-opt %s --ssm-differentiate --split-input-file --verify-diagnostics

func.func @forward(%a: tensor<2xf32>, %b: tensor<2xf32>) attributes {ssm.aliasing} {
  // expected-error @+1 {{run ssm-functionalize first}}
  ssm.assign %a, %b : tensor<2xf32>
  return
}

// -----

// expected-error @+1 {{needs a function @forward, and no @backward yet}}
module {
  func.func @other() {
    return
  }
}

// -----

// expected-error @+1 {{needs a function @forward, and no @backward yet}}
module {
  func.func @forward() {
    return
  }
  func.func @backward() {
    return
  }
}
