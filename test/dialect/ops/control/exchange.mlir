// Other processes wait for an exchange, so it runs once, in its own pass, even if nothing reads it.
// RUN: ssmc-opt %s --ssm-functionalize --ssm-differentiate | FileCheck %s
// RUN: ssmc-opt %s --ssm-functionalize --ssm-differentiate --ssm-fuse | FileCheck %s --check-prefix=FUSED
// RUN: ssmc-opt %s --ssm-functionalize --ssm-derive | FileCheck %s --check-prefix=DERIVED

!v = tensor<4xf32>

// CHECK-LABEL: @forward
// CHECK:       ssm.exchange {{.*}} {number = 0
// CHECK-NOT:   ssm.exchange
// CHECK-LABEL: @backward
// CHECK-NOT:   number = 0
// CHECK:       ssm.exchange {{.*}} {number = 1
// CHECK-NOT:   ssm.exchange

// FUSED-LABEL: @forward
// FUSED:       exchange
// FUSED-LABEL: @backward
// FUSED:       exchange

// The call that a derivative is taken of has made both.
// DERIVED-LABEL: @forward
// DERIVED-NOT:   ssm.exchange
func.func @forward(%x: !v {ssm.port = {requires_grad}}) -> !v {
  %ready = ssm.constant 1.0 : tensor<i1>
  %y = ssm.exp %x : !v
  %unread = ssm.exchange %y, %ready {number = 0} : (!v, tensor<i1>) -> !v
  %z = ssm.custom (%y) of (%x) {id = 0} : (!v, !v) -> !v {
  ^bb0(%result: !v, %g: !v):
    %unread_too = ssm.exchange %g, %ready {number = 1} : (!v, tensor<i1>) -> !v
    ssm.gradients %g : !v
  }
  return %z : !v
}
