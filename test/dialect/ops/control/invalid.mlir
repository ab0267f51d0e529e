// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

!v = tensor<2xf32>
func.func @gradient_by_an_unwatched_value(%a: !v) {
  // expected-error @+1 {{only by results of ssm.watch}}
  %0 = ssm.grad (%a) with (%a) by (%a) : (!v, !v, !v) -> !v
  return
}

// -----

!v = tensor<2xf32>
func.func @custom_without_cotangents(%a: !v) {
  // expected-error @+1 {{needs a backward from its results and cotangents}}
  %0 = ssm.custom (%a) of (%a) {id = 0} : (!v, !v) -> !v {
  ^backward(%y: !v):
    ssm.gradients %y : !v
  }
  return
}

// -----

func.func @write_to_a_value(%a: tensor<2xf32>) {
  // expected-error @+1 {{its function has the attribute ssm.aliasing}}
  ssm.assign %a, %a : tensor<2xf32>
  return
}
