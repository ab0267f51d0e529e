// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @dynamic_shape(%a: tensor<?xf32>) {
  // expected-error @+1 {{statically shaped tensor}}
  %0 = ssm.neg %a : tensor<?xf32>
  return
}

// -----

func.func @unknown_element(%a: tensor<2xf80>) {
  // expected-error @+1 {{statically shaped tensor}}
  %0 = ssm.neg %a : tensor<2xf80>
  return
}
