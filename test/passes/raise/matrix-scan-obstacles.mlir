// Scans that must not become matrix scans, and the reason that `ssmc explain` gives for each.

// RUN: ssmc-opt %s --ssm-raise | FileCheck %s --implicit-check-not=matrix_scan
// RUN: ssmc-opt %s --ssm-raise --ssm-choose --verify-diagnostics -o /dev/null

!all = tensor<5x3x4xf64>
!k = tensor<5x3xf64>
!v = tensor<5x4xf64>
!state = tensor<3x4xf64>

// CHECK-LABEL: @not_an_outer_product
// CHECK:       ssm.linear_scan
func.func @not_an_outer_product(%k: !k, %v: !v, %h0: !state, %b: !all) -> !v {
  %a = ssm.constant 0.5 : !all
  // expected-remark @+1 {{linear recurrence of 5 steps runs as an elementwise scan}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %y = ssm.contract %k [0, 2], %h [0, 2, 1] : (!k, !all) -> !v
  return %y : !v
}

// CHECK-LABEL: @states_are_returned
// CHECK:       ssm.linear_scan
func.func @states_are_returned(%k: !k, %v: !v, %h0: !state) -> (!v, !all) {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{stores every state, because the state after each step is itself a result}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %y = ssm.contract %k [0, 2], %h [0, 2, 1] : (!k, !all) -> !v
  return %y, %h : !v, !all
}

// CHECK-LABEL: @not_linear
// CHECK:       ssm.linear_scan
func.func @not_linear(%k: !k, %v: !v, %h0: !state) -> !v {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{changes the states before they are summed}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %t = ssm.tanh %h : !all
  %y = ssm.contract %k [0, 2], %t [0, 2, 1] : (!k, !all) -> !v
  return %y : !v
}

// CHECK-LABEL: @squared
// CHECK:       ssm.linear_scan
func.func @squared(%k: !k, %v: !v, %h0: !state) -> !v {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{is not linear in the states}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %t = ssm.mul %h, %h : !all
  %y = ssm.sum %t [1] : (!all) -> !v
  return %y : !v
}

// CHECK-LABEL: @sum_over_time
// CHECK:       ssm.linear_scan
func.func @sum_over_time(%k: !k, %v: !v, %h0: !state) -> !state {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{does not read each state once}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %y = ssm.sum %h [0] : (!all) -> !state
  return %y : !state
}

// CHECK-LABEL: @query_for_each_value
// CHECK:       ssm.linear_scan
func.func @query_for_each_value(%k: !k, %v: !v, %h0: !state, %q: !all) -> !v {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{the read-out has other weights for each value}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %t = ssm.mul %h, %q : !all
  %y = ssm.sum %t [1] : (!all) -> !v
  return %y : !v
}

// CHECK-LABEL: @rates_that_change
// CHECK:       ssm.linear_scan
func.func @rates_that_change(%k: !k, %v: !v, %h0: !state, %x: !all) -> !v {
  %a = ssm.exp %x : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{is not exp(step * rate)}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %y = ssm.contract %k [0, 2], %h [0, 2, 1] : (!k, !all) -> !v
  return %y : !v
}

// CHECK-LABEL: @query_from_the_last_state
// CHECK:       ssm.linear_scan
func.func @query_from_the_last_state(%k: !k, %v: !v, %h0: !state) -> !v {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{reads the states after the last of them is needed}}
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %last = ssm.slice %h {axis = 0, start = 4} : (!all) -> tensor<1x3x4xf64>
  %q = ssm.sum %last [0, 2] : (tensor<1x3x4xf64>) -> tensor<3xf64>
  %y = ssm.contract %q [2], %h [0, 2, 1] : (tensor<3xf64>, !all) -> !v
  return %y : !v
}

// CHECK-LABEL: @weights_for_each_value
// CHECK:       ssm.feedback_scan
func.func @weights_for_each_value(%k: !k, %v: !v, %h0: !state, %w: !all) -> !v {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1] : (!k) -> !all
  %vs = ssm.arrange %v [0, 2] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  // expected-remark @+1 {{because a step's sum over the state has other weights for each value}}
  %h = ssm.feedback_scan %a, %b, %ks, %w, %h0 {summed = 1} : (!all, !all, !all, !all, !state) -> !all
  %y = ssm.contract %k [0, 2], %h [0, 2, 1] : (!k, !all) -> !v
  return %y : !v
}
