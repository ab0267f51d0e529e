// RUN: ssmc-opt %s --split-input-file --ssm-raise --verify-diagnostics | FileCheck %s

// h = (reset ? 0 : a h) + x, and the output is the square of h.
// CHECK-LABEL: @elementwise
// CHECK-NOT:   ssm.loop
// CHECK:       ssm.select
// CHECK:       ssm.linear_scan {{.*}} -> tensor<4x3xf32>
// CHECK-NOT:   ssm.loop
!h = tensor<3xf32>
!x = tensor<4x3xf32>
func.func @elementwise(%h: !h, %x: !x, %reset: tensor<4x3xi1>, %a: !h) -> !x {
  // expected-remark @+1 {{loop of 4 steps is linear in its state}}
  %0:2 = ssm.loop 4 from (%h) over (%x, %reset) with (%a)
      : (!h, !x, tensor<4x3xi1>, !h) -> (tensor<5x3xf32>, !x) {
  ^step(%state: !h, %input: !h, %starts: tensor<3xi1>, %decay: !h):
    %zero = ssm.constant 0.0 : !h
    %kept = ssm.mul %decay, %state : !h
    %masked = ssm.select %starts, %zero, %kept : (tensor<3xi1>, !h, !h) -> !h
    %next = ssm.add %masked, %input : !h
    %y = ssm.mul %next, %next : !h
    ssm.next %next, %y : !h, !h
  }
  return %0#1 : !x
}

// -----

// Rounding the decay 1 - z of h + z (x - h) to float32 would lose a small z.
// CHECK-LABEL: @interpolation
// CHECK:       ssm.linear_scan {{.*}} -> tensor<4x3xf64>
!h = tensor<3xf32>
!x = tensor<4x3xf32>
func.func @interpolation(%h: !h, %x: !x, %z: !h) -> tensor<5x3xf32> {
  // expected-remark @+1 {{is linear in its state}}
  %0 = ssm.loop 4 from (%h) over (%x) with (%z) : (!h, !x, !h) -> tensor<5x3xf32> {
  ^step(%state: !h, %input: !h, %rate: !h):
    %error = ssm.sub %input, %state : !h
    %move = ssm.mul %rate, %error : !h
    %next = ssm.add %state, %move : !h
    ssm.next %next : !h
  }
  return %0 : tensor<5x3xf32>
}

// -----

// Only the cycle stays in the loop. The input's product comes before it, and the read-out after.
// CHECK-LABEL: @rnn
// CHECK:       ssm.contract {{.*}} -> tensor<4x2x3xf32>
// CHECK:       ssm.loop
// CHECK:       ssm.contract {{.*}} -> tensor<2x3xf32>
// CHECK-NOT:   ssm.contract
// CHECK:       ssm.next
// CHECK:       ssm.contract {{.*}} -> tensor<4x2x3xf32>
!h = tensor<2x3xf32>
!w = tensor<3x3xf32>
!x = tensor<4x2x3xf32>
func.func @rnn(%h: !h, %x: !x, %u: !w, %v: !w, %w: !w) -> !x {
  // expected-remark-re @+1 {{runs step by step, because tanh at {{.*}} is not linear in the state}}
  %0:2 = ssm.loop 4 from (%h) over (%x) with (%u, %v, %w)
      : (!h, !x, !w, !w, !w) -> (tensor<5x2x3xf32>, !x) {
  ^step(%state: !h, %input: !h, %hidden: !w, %in: !w, %out: !w):
    %a = ssm.contract %state [0, 2], %hidden [1, 2] : (!h, !w) -> !h
    %b = ssm.contract %input [0, 2], %in [1, 2] : (!h, !w) -> !h
    %sum = ssm.add %a, %b : !h
    %next = ssm.tanh %sum : !h
    %y = ssm.contract %next [0, 2], %out [1, 2] : (!h, !w) -> !h
    ssm.next %next, %y : !h, !h
  }
  return %0#1 : !x
}

// -----

// CHECK-LABEL: @dense
// CHECK:       ssm.loop
!h = tensor<2x3xf32>
func.func @dense(%h: !h, %w: tensor<3x3xf32>) -> tensor<41x2x3xf32> {
  // expected-remark-re @+1 {{because contract at {{.*}} mixes the state's elements}}
  %0 = ssm.loop 40 from (%h) over () with (%w) : (!h, tensor<3x3xf32>) -> tensor<41x2x3xf32> {
  ^step(%state: !h, %weights: tensor<3x3xf32>):
    %next = ssm.contract %state [0, 2], %weights [1, 2] : (!h, tensor<3x3xf32>) -> !h
    ssm.next %next : !h
  }
  return %0 : tensor<41x2x3xf32>
}

// -----

// The second carry is read only by itself, and the last step by nothing.
// CHECK-LABEL: @unread
// CHECK:       ssm.loop 3 from(%arg0) over(%{{[0-9]+}}) with()
// CHECK-NOT:   ssm.sin
!s = tensor<f32>
func.func @unread(%h: !s, %other: !s, %x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-remark @+1 {{loop of 3 steps runs step by step}}
  %0:2 = ssm.loop 4 from (%h, %other) over (%x) with ()
      : (!s, !s, tensor<4xf32>) -> (tensor<5xf32>, tensor<5xf32>) {
  ^step(%state: !s, %unread: !s, %input: !s):
    %sum = ssm.add %state, %input : !s
    %next = ssm.tanh %sum : !s
    %both = ssm.mul %unread, %state : !s
    %wave = ssm.sin %both : !s
    ssm.next %next, %wave : !s, !s
  }
  %first = ssm.slice %0#0 {axis = 0} : (tensor<5xf32>) -> tensor<4xf32>
  return %first : tensor<4xf32>
}

// -----

// CHECK-LABEL: @repeated_layer
// CHECK-NEXT:  ssm.tanh
// CHECK-NEXT:  ssm.tanh
// CHECK-NOT:   ssm.loop
func.func @repeated_layer(%h: tensor<3xf32>) -> tensor<1x3xf32> {
  // expected-remark @+1 {{is short, and is unrolled}}
  %0 = ssm.loop 2 from (%h) over () with () : (tensor<3xf32>) -> tensor<3x3xf32> {
  ^step(%state: tensor<3xf32>):
    %next = ssm.tanh %state : tensor<3xf32>
    ssm.next %next : tensor<3xf32>
  }
  %last = ssm.slice %0 {axis = 0, start = 2} : (tensor<3x3xf32>) -> tensor<1x3xf32>
  return %last : tensor<1x3xf32>
}

// -----

// CHECK-LABEL: @sum_of_products
// CHECK-NEXT:  ssm.contract {{.*}} : (tensor<4x2x3xf32>, tensor<4x3x3xf32>) -> tensor<2x3xf32>
// CHECK-NEXT:  ssm.add
!h = tensor<2x3xf32>
func.func @sum_of_products(%h: !h, %x: tensor<4x2x3xf32>, %w: tensor<4x3x3xf32>)
    -> tensor<1x2x3xf32> {
  // expected-remark @+1 {{becomes a sum}}
  %0 = ssm.loop 4 from (%h) over (%x, %w) with ()
      : (!h, tensor<4x2x3xf32>, tensor<4x3x3xf32>) -> tensor<5x2x3xf32> {
  ^step(%total: !h, %input: !h, %weights: tensor<3x3xf32>):
    %term = ssm.contract %input [0, 2], %weights [1, 2] : (!h, tensor<3x3xf32>) -> !h
    %next = ssm.add %total, %term : !h
    ssm.next %next : !h
  }
  %last = ssm.slice %0 {axis = 0, start = 4} : (tensor<5x2x3xf32>) -> tensor<1x2x3xf32>
  return %last : tensor<1x2x3xf32>
}

// -----

// S = S + k (v - k^T S)^T
// CHECK-LABEL: @delta_rule
// CHECK:       ssm.feedback_scan {{.*}} {summed = 1 : i64}
!s = tensor<2x3xf32>
!k = tensor<2xf32>
!v = tensor<3xf32>
func.func @delta_rule(%s: !s, %k: tensor<4x2xf32>, %v: tensor<4x3xf32>) -> tensor<5x2x3xf32> {
  // expected-remark @+1 {{is linear in its state}}
  %0 = ssm.loop 4 from (%s) over (%k, %v) with ()
      : (!s, tensor<4x2xf32>, tensor<4x3xf32>) -> tensor<5x2x3xf32> {
  ^step(%state: !s, %key: !k, %value: !v):
    %found = ssm.contract %key [1], %state [1, 0] : (!k, !s) -> !v
    %error = ssm.sub %value, %found : !v
    %rows = ssm.arrange %key [0] : (!k) -> !s
    %columns = ssm.arrange %error [1] : (!v) -> !s
    %update = ssm.mul %rows, %columns : !s
    %next = ssm.add %state, %update : !s
    ssm.next %next : !s
  }
  return %0 : tensor<5x2x3xf32>
}
