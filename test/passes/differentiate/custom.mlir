// RUN: ssmc-opt %s --split-input-file --verify-diagnostics --ssm-differentiate | FileCheck %s

// CHECK-LABEL: @forward
// CHECK-NEXT:  ssm.round
// CHECK-NEXT:  return
// CHECK-LABEL: @backward
// CHECK-NEXT:  ssm.tanh
// CHECK-NEXT:  return
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad}}) -> !v {
  %0 = ssm.round %x : !v
  %1 = ssm.custom (%0) of (%x) {id = 0} : (!v, !v) -> !v {
  ^backward(%y: !v, %g: !v):
    %2 = ssm.tanh %g : !v
    ssm.gradients %2 : !v
  }
  return %1 : !v
}

// -----

!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad}}) -> !v {
  // expected-error @+2 {{no derivative here}}
  // expected-note @+1 {{differentiable ops}}
  %0 = ssm.custom (%x) of (%x) {id = 0, refusal = "no derivative here"} : (!v, !v) -> !v {}
  return %0 : !v
}
