// RUN: ssmc-opt %s --split-input-file --ssm-raise | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret -o /dev/null \
// RUN:   | diff %t.before -

// The axes are time (5), batch (2), keys (3) and values (4).

!all = tensor<5x2x3x4xf64>
!k = tensor<5x2x3xf64>
!v = tensor<5x2x4xf64>
!state = tensor<2x3x4xf64>

// The last state is used before the query is known.
// CHECK-LABEL: @decay_for_each_key
// CHECK-NOT:   5x2x3x4x
// CHECK:       ssm.matrix_scan {{.*}} (tensor<2x1x5x3xf64>, tensor<2x1x5x3xf64>, tensor<2x1x5x4xf64>, tensor<2x1x5x3xf64>, tensor<2x1x3x4xf64>)
// CHECK-NOT:   {{5x2x3x4x|_scan}}
func.func @decay_for_each_key(%q: !k, %k: !k, %v: !v, %g: !k, %h0: !state) -> (!v, tensor<1x2x3x4xf64>) {
  %a = ssm.arrange %g [0, 1, 2] : (!k) -> !all
  %ks = ssm.arrange %k [0, 1, 2] : (!k) -> !all
  %vs = ssm.arrange %v [0, 1, 3] : (!v) -> !all
  %b = ssm.mul %vs, %ks : !all
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %last = ssm.slice %h {axis = 0, start = 4} : (!all) -> tensor<1x2x3x4xf64>
  %used = ssm.tanh %last : tensor<1x2x3x4xf64>
  %query = ssm.sin %q : !k
  %y = ssm.contract %query [0, 1, 3], %h [0, 1, 3, 2] : (!k, !all) -> !v
  return %y, %used : !v, tensor<1x2x3x4xf64>
}

// CHECK-LABEL: @only_the_last_state
// CHECK-NOT:   5x2x3x4x
// CHECK:       ssm.matrix_scan
// CHECK-NOT:   {{5x2x3x4x|_scan}}
func.func @only_the_last_state(%k: !k, %v: !v, %h0: !state) -> tensor<1x2x3x4xf64> {
  %a = ssm.constant 0.75 : !all
  %ks = ssm.arrange %k [0, 1, 2] : (!k) -> !all
  %vs = ssm.arrange %v [0, 1, 3] : (!v) -> !all
  %b = ssm.mul %vs, %ks : !all
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0, reverse} : (!all, !all, !state) -> !all
  %last = ssm.slice %h {axis = 0} : (!all) -> tensor<1x2x3x4xf64>
  return %last : tensor<1x2x3x4xf64>
}

// c is a multiple of the key, whose normalisation stays with it.
// CHECK-LABEL: @delta_rule
// CHECK-NOT:   5x2x3x4x
// CHECK:       ssm.matrix_scan {{.*}} erase {{.*}} (tensor<2x1x5x3xf64>, tensor<2x1x5x3xf64>, tensor<2x1x5x4xf64>, tensor<2x1x5x1xf64>,
// CHECK-NOT:   {{5x2x3x4x|_scan}}
func.func @delta_rule(%q: !k, %k: !k, %v: !v, %g: tensor<5x2xf64>, %beta: tensor<5x2xf64>,
                      %norm: tensor<5x2xf64>, %h0: !state) -> !v {
  %a = ssm.arrange %g [0, 1] : (tensor<5x2xf64>) -> !all
  %norms = ssm.arrange %norm [0, 1] : (tensor<5x2xf64>) -> !k
  %unit = ssm.div %k, %norms : !k
  %ks = ssm.arrange %unit [0, 1, 2] : (!k) -> !all
  %vs = ssm.arrange %v [0, 1, 3] : (!v) -> !all
  %betas = ssm.arrange %beta [0, 1] : (tensor<5x2xf64>) -> !all
  %written = ssm.mul %vs, %betas : !all
  %b = ssm.mul %ks, %written : !all
  %minus = ssm.neg %betas : !all
  %c = ssm.mul %minus, %ks : !all
  %w = ssm.mul %a, %ks : !all
  %h = ssm.feedback_scan %a, %b, %c, %w, %h0 {summed = 2} : (!all, !all, !all, !all, !state) -> !all
  %qs = ssm.arrange %q [0, 1, 2] : (!k) -> !all
  %terms = ssm.mul %h, %qs : !all
  %y = ssm.sum %terms [2] : (!all) -> !v
  return %y : !v
}

// As in RWKV-7, c is not the key, so each step becomes two.
// CHECK-LABEL: @two_keys
// CHECK-NOT:   5x2x3x4x
// CHECK:       ssm.matrix_scan {{.*}} erase {{.*}} -> (tensor<2x1x10x4xf64>,
// CHECK-NOT:   {{5x2x3x4x|_scan}}
func.func @two_keys(%q: !k, %k: !k, %v: !v, %g: !k, %c0: !k, %w0: !k, %h0: !state) -> !v {
  %a = ssm.arrange %g [0, 1, 2] : (!k) -> !all
  %ks = ssm.arrange %k [0, 1, 2] : (!k) -> !all
  %vs = ssm.arrange %v [0, 1, 3] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  %c = ssm.arrange %c0 [0, 1, 2] : (!k) -> !all
  %w = ssm.arrange %w0 [0, 1, 2] : (!k) -> !all
  %h = ssm.feedback_scan %a, %b, %c, %w, %h0 {summed = 2, reverse}
      : (!all, !all, !all, !all, !state) -> !all
  %y = ssm.contract %q [0, 1, 3], %h [0, 1, 3, 2] : (!k, !all) -> !v
  return %y : !v
}

// As in RWKV-6, each step reads the state before it, and a bonus for its own key.
// CHECK-LABEL: @state_before_the_step
// CHECK-NOT:   x2x3x4xf64>) -> tensor<5
// CHECK:       ssm.matrix_scan
// CHECK-NOT:   {{5x2x3x4x|_scan}}
func.func @state_before_the_step(%q: !k, %k: !k, %v: !v, %g: !k, %u: tensor<3xf64>, %h0: !state) -> !v {
  %a = ssm.arrange %g [0, 1, 2] : (!k) -> !all
  %ks = ssm.arrange %k [0, 1, 2] : (!k) -> !all
  %vs = ssm.arrange %v [0, 1, 3] : (!v) -> !all
  %b = ssm.mul %ks, %vs : !all
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0, reverse} : (!all, !all, !state) -> !all
  %edge = ssm.arrange %h0 [1, 2, 3] : (!state) -> tensor<1x2x3x4xf64>
  %history = ssm.concat %h, %edge {axis = 0} : (!all, tensor<1x2x3x4xf64>) -> tensor<6x2x3x4xf64>
  %before = ssm.slice %history {axis = 0, start = 1} : (tensor<6x2x3x4xf64>) -> !all
  %us = ssm.arrange %u [2] : (tensor<3xf64>) -> !all
  %bonus = ssm.mul %us, %b : !all
  %seen = ssm.add %before, %bonus : !all
  %y = ssm.contract %q [0, 1, 3], %seen [0, 1, 3, 2] : (!k, !all) -> !v
  return %y : !v
}

// -----

// Mamba's axes are batch (2), channels (4), time (5) and the state (3).

!all = tensor<2x4x5x3xf64>
!keys = tensor<2x5x3xf64>
!x = tensor<2x4x5xf64>
!mask = tensor<2x5xf64>

// Masked steps keep the state, and their keys are NaN. Other steps reset it.
// CHECK-LABEL: @mamba
// CHECK-NOT:   2x4x5x3x
// CHECK:       ssm.matrix_scan {{.*}} rates {{.*}} tensor<2x1x5x4xf64>, tensor<2x1x3x4xf64>, tensor<1x3x4xf64>)
// CHECK-NOT:   {{2x4x5x3x|_scan}}
func.func @mamba(%c: !keys, %k: !keys, %x: !x, %dt: !x, %log: tensor<4x3xf64>, %h0: tensor<2x4x3xf64>,
    %m: !mask {ssm.example = dense<[[1., 1., -1., 1., 1.], [1., 0., 1., 1., -1.]]> : !mask}) -> !x {
  %zero = ssm.constant 0.0 : !all
  %one = ssm.constant 1.0 : !all
  %ms = ssm.arrange %m [0, 2] : (!mask) -> !all
  %keep = ssm.less_equal %zero, %ms : (!all, !all) -> tensor<2x4x5x3xi1>
  %reset = ssm.equal %ms, %zero : (!all, !all) -> tensor<2x4x5x3xi1>
  %speed = ssm.exp %log : tensor<4x3xf64>
  %rate = ssm.neg %speed : tensor<4x3xf64>
  %rates = ssm.arrange %rate [1, 3] : (tensor<4x3xf64>) -> !all
  %steps = ssm.arrange %dt [0, 1, 2] : (!x) -> !all
  %exponent = ssm.mul %rates, %steps : !all
  %decay = ssm.exp %exponent : !all
  %kept = ssm.select %keep, %decay, %one : (tensor<2x4x5x3xi1>, !all, !all) -> !all
  %a = ssm.select %reset, %zero, %kept : (tensor<2x4x5x3xi1>, !all, !all) -> !all
  %root = ssm.sqrt %ms : !all
  %ks = ssm.arrange %k [0, 2, 3] : (!keys) -> !all
  %spoiled = ssm.add %ks, %root : !all
  %xs = ssm.arrange %x [0, 1, 2] : (!x) -> !all
  %scaled = ssm.mul %steps, %spoiled : !all
  %input = ssm.mul %scaled, %xs : !all
  %b = ssm.select %keep, %input, %zero : (tensor<2x4x5x3xi1>, !all, !all) -> !all
  %h = ssm.linear_scan %a, %b, %h0 {axis = 2} : (!all, !all, tensor<2x4x3xf64>) -> !all
  %y = ssm.contract %h [0, 1, 2, 3], %c [0, 2, 3] : (!all, !keys) -> !x
  return %y : !x
}

// -----

// Time (5), batch (2), heads (6), values (4) and keys (3).

!all = tensor<5x2x6x4x3xf32>
!flat = tensor<5x12x4x3xf32>
!state = tensor<2x6x4x3xf32>

// The decay is broadcast before its exponential, the heads share their keys, and the read-out is
// in half precision.
// CHECK-LABEL: @mamba2
// CHECK-NOT:   5x2x6x4x3x
// CHECK:       ssm.arrange {{.*}} (tensor<5x2x3xbf16>) -> tensor<2x6x5x3xbf16>
// CHECK:       ssm.matrix_scan {{.*}} tensor<2x6x5x4xbf16>, tensor<2x6x5x1xf32>,
// CHECK-NOT:   {{5x2x6x4x3x|_scan}}
func.func @mamba2(%c: tensor<5x2x3xbf16>, %k: tensor<5x2x3xf32>, %x: tensor<5x2x6x4xf32>,
                  %dt: tensor<5x2x6xf32>, %rate: tensor<6xf32>) -> tensor<5x2x6x4xf32> {
  %rates = ssm.arrange %rate [2] : (tensor<6xf32>) -> !all
  %steps = ssm.arrange %dt [0, 1, 2] : (tensor<5x2x6xf32>) -> !all
  %exponent = ssm.mul %rates, %steps : !all
  %a = ssm.exp %exponent : !all
  %ks = ssm.arrange %k [0, 1, 4] : (tensor<5x2x3xf32>) -> !all
  %xs = ssm.arrange %x [0, 1, 2, 3] : (tensor<5x2x6x4xf32>) -> !all
  %scaled = ssm.mul %steps, %ks : !all
  %b = ssm.mul %scaled, %xs : !all
  %h0 = ssm.constant 0.0 : !state
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %half = ssm.convert %h : (!all) -> tensor<5x2x6x4x3xbf16>
  %y = ssm.contract %half [0, 1, 2, 3, 4], %c [0, 1, 4]
      : (tensor<5x2x6x4x3xbf16>, tensor<5x2x3xbf16>) -> tensor<5x2x6x4xf32>
  return %y : tensor<5x2x6x4xf32>
}

// The input is computed with the batch and the heads merged. There are two read-outs.
// CHECK-LABEL: @through_a_reshape
// CHECK-NOT:   {{5x2x6x4x3x|5x12x4x3x}}
// CHECK:       ssm.matrix_scan {{.*}} -> (tensor<2x6x5x4xf32>,
// CHECK-NOT:   5x2x6x4x3x
// CHECK:       ssm.matrix_scan {{.*}} -> (tensor<2x6x5x3xf32>,
// CHECK-NOT:   {{5x2x6x4x3x|_scan}}
func.func @through_a_reshape(%q: tensor<5x2x6x3xf32>, %k: tensor<5x12x3xf32>, %v: tensor<5x12x4xf32>,
                             %h0: !state) -> (tensor<5x2x6x4xf32>, tensor<5x2x6x3xf32>) {
  %a = ssm.constant 0.5 : !all
  %ks = ssm.arrange %k [0, 1, 3] : (tensor<5x12x3xf32>) -> !flat
  %vs = ssm.arrange %v [0, 1, 2] : (tensor<5x12x4xf32>) -> !flat
  %outer = ssm.mul %vs, %ks : !flat
  %minus = ssm.neg %outer : !flat
  %b = ssm.reshape %minus : (!flat) -> !all
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!all, !all, !state) -> !all
  %y = ssm.contract %h [0, 1, 2, 3, 4], %q [0, 1, 2, 4] : (!all, tensor<5x2x6x3xf32>) -> tensor<5x2x6x4xf32>
  %z = ssm.sum %h [3] : (!all) -> tensor<5x2x6x3xf32>
  return %y, %z : tensor<5x2x6x4xf32>, tensor<5x2x6x3xf32>
}
