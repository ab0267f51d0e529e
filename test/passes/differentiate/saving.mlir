// RUN: ssmc-opt %s --split-input-file --ssm-differentiate | FileCheck %s

// Pointwise work on inputs is done again, so nothing is saved.
// CHECK-LABEL: @forward
// CHECK-NOT:   "saved"
// CHECK-LABEL: @backward
// CHECK-SAME:  role = "output_cotangent"
// CHECK-SAME:  role = "gradient"
// CHECK-NEXT:  %[[Y:.*]] = ssm.exp %arg0
// CHECK-NEXT:  ssm.grad_mul %arg1, %[[Y]]
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad}}) -> !v {
  %0 = ssm.exp %x : !v
  return %0 : !v
}

// -----

// An input that may change is not read again. The cheapest value after it is saved.
// CHECK-LABEL: @forward
// CHECK:       %[[Y:.*]] = ssm.exp
// CHECK:       return %[[Y]], %[[Y]] :
// CHECK-LABEL: @backward
// CHECK-NOT:   role = "input"
// CHECK-NOT:   ssm.exp
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad, transient}}) -> !v {
  %0 = ssm.exp %x : !v
  return %0 : !v
}

// -----

// A product is saved, once, and what follows it is done again.
// CHECK-LABEL: @forward
// CHECK:       %[[PRODUCT:.*]] = ssm.contract
// CHECK:       return %{{[0-9]+}}, %[[PRODUCT]] :
// CHECK-LABEL: @backward
// CHECK:       ssm.sigmoid
// CHECK:       ssm.contract
// CHECK-NOT:   ssm.contract
!m = tensor<4x4xf32>
func.func @forward(%x: !m, %w: !m {ssm.port = {requires_grad}}) -> !m {
  %0 = ssm.contract %x [0, 2], %w [2, 1] : (!m, !m) -> !m
  %1 = ssm.sigmoid %0 : !m
  %2 = ssm.mul %0, %1 : !m
  return %2 : !m
}

// -----

// Where backward needs only a mask, the mask is saved.
// CHECK-LABEL: @forward
// CHECK:       return %{{.*}} : tensor<4x4xf32>, tensor<4x4xi1>{{$}}
!m = tensor<4x4xf32>
func.func @forward(%x: !m, %w: !m {ssm.port = {requires_grad}}) -> !m {
  %0 = ssm.contract %x [0, 2], %w [2, 1] : (!m, !m) -> !m
  %zero = ssm.constant 0.0 : !m
  %1 = ssm.less %zero, %0 : (!m, !m) -> tensor<4x4xi1>
  %2 = ssm.select %1, %0, %zero : (tensor<4x4xi1>, !m, !m) -> !m
  return %2 : !m
}

// -----

// The caller keeps the state's old value for backward, as the mark tells it to. It need not keep
// what no gradient depends on.
// CHECK-LABEL: @forward
// CHECK-SAME:  {ssm.port = {requires_grad}}
// CHECK-SAME:  {feeds_gradient, name = "state"
// CHECK-NOT:   "saved"
// CHECK-LABEL: @backward
// CHECK-SAME:  name = "state"
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad}}, %state: !v {ssm.port = {name = "state"}})
    -> (!v, !v {ssm.port = {role = "update", name = "state"}}) {
  %0 = ssm.mul %x, %state : !v
  %1 = ssm.neg %state : !v
  return %0, %1 : !v, !v
}

// -----

// Random numbers are drawn again.
// CHECK-LABEL: @forward
// CHECK-NOT:   "saved"
// CHECK-LABEL: @backward
// CHECK-SAME:  role = "seed"
// CHECK:       ssm.random
!v = tensor<4xf32>
!i = tensor<4xi64>
func.func @forward(%x: !v {ssm.port = {requires_grad}},
                   %seed: tensor<i64> {ssm.port = {role = "seed"}}) -> !v {
  %0 = ssm.arrange %seed [] : (tensor<i64>) -> !i
  %1 = ssm.iota : !i
  %2 = ssm.random %0, %0, %1 : (!i, !i, !i) -> !v
  %3 = ssm.mul %x, %2 : !v
  return %3 : !v
}

// -----

// With no gradient path there is no backward.
// CHECK-LABEL: @forward
// CHECK-NEXT:  return %arg0
// CHECK-NOT:   @backward
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {requires_grad}}) -> !v {
  %0 = ssm.detach %x : !v
  return %0 : !v
}
