// RUN: ssmc-opt %s --ssm-stream=block=7 --split-input-file --verify-diagnostics | FileCheck %s

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

// CHECK-LABEL: @forward
// CHECK-SAME:  tensor<2x3x7xf32> {{.*}}name = "u"
// CHECK-SAME:  tensor<2x3x4x2xf64> {{.*}}name = "stream_state.0"
// CHECK-NOT:   x20x
// CHECK:       ssm.long_conv
// CHECK:       ssm.tanh {{.*}} tensor<2x3x7xf32>
func.func @forward(%u: !u {ssm.port = {name = "u", kind = "input"}}, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  %y = ssm.long_conv %u, %k : (!u, !k) -> !u
  %z = ssm.tanh %y : !u
  return %z : !u
}

// -----

// Only the left padding is needed, so the two steps before a block are state and nothing lags.
// CHECK-LABEL: module attributes {ssm.stream = [array<i64: 1, 7, 7, -1>, {{.*}}array<i64: 1, 2, 1, 0, 0>]]}
// CHECK:       @forward
// CHECK-SAME:  tensor<1x3x2xf32> {{.*}}name = "stream_state.0"
// CHECK:       ssm.concat {{.*}} tensor<1x3x9xf32>
// CHECK-NOT:   ssm.select
// CHECK:       ssm.conv {{.*}} tensor<1x3x7xf32>
!x = tensor<1x3x20xf32>
!w = tensor<3x3x3xf32>
func.func @forward(%x: !x {ssm.port = {name = "x", kind = "input"}}, %w: !w) -> !x {
  %y = ssm.conv %w, %x {strides = array<i64: 1>, padding = array<i64: 2>, dilations = array<i64: 1>} : (!w, !x) -> !x
  return %y : !x
}

// -----

// A stride of two makes the hop, and blocks of up to seven steps are four hops.
// CHECK-LABEL: module attributes {ssm.stream = [array<i64: 2, 4, 4, -1>, {{.*}}array<i64: 1, 2, 1, 1, 0>]]}
// CHECK:       ssm.conv {{.*}} tensor<1x3x4xf32>
!x = tensor<1x3x20xf32>
!w = tensor<3x3x3xf32>
!y = tensor<1x3x9xf32>
func.func @forward(%x: !x {ssm.port = {name = "x", kind = "input"}}, %w: !w) -> !y {
  %y = ssm.conv %w, %x {strides = array<i64: 2>, padding = array<i64: 0>, dilations = array<i64: 1>} : (!w, !x) -> !y
  return %y : !y
}

// -----

!x = tensor<3x20xf32>
func.func @forward(%x: !x {ssm.port = {name = "x", kind = "input"}}) -> !x {
  // expected-error @+2 {{it looks ahead without bound, because this reverses time}}
  // expected-note @+1 {{make this causal}}
  %back = ssm.slice %x {axis = 1, start = 19, step = -1} : (!x) -> !x
  %y = ssm.cumulative %back {axis = 1} : !x
  return %y : !x
}
