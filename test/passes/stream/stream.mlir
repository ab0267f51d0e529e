// RUN: ssmc-opt %s --ssm-stream=block=7 --split-input-file --verify-diagnostics | FileCheck %s

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

// CHECK-LABEL: @forward
// CHECK-SAME:  tensor<2x3x7xf32> {{.*}}name = "u"
// CHECK-SAME:  tensor<2x4x2x3xf64> {{.*}}name = "stream_state.0"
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

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

func.func @forward(%u: !u {ssm.port = {name = "u", kind = "input"}}, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  // expected-error @+2 {{not a causal diagonal SSM}}
  // expected-note @+1 {{the model's own step}}
  %y = ssm.long_conv %u, %k {offset = 1} : (!u, !k) -> !u
  return %y : !u
}

// -----

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

func.func @forward(%u: !u {ssm.port = {name = "u", kind = "input"}}, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  %y = ssm.long_conv %u, %k : (!u, !k) -> !u
  // expected-error @+2 {{mixes different steps}}
  // expected-note @+1 {{the model's own step}}
  %z = ssm.cumulative Max %y {axis = 2} : !u
  return %z : !u
}
